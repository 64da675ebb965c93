"""Each document's scores, as a file."""
