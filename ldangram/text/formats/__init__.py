"""Each format of text, as a stream of records."""
