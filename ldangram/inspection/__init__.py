"""Look into a finished store: its facts, its topics, and whether it is sound."""
