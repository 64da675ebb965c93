"""Look into a finished store: its facts, and whether it is sound."""
