"""The objects that Python programs score with."""
