"""ARPA files, read into the one format."""
