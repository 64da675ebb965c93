"""The vocabulary: building it, and looking words up in it."""
