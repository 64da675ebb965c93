"""A model from others: a base for topics, mixing, pruning and packing."""
