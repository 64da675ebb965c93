"""The packed format: a model as one small file."""
