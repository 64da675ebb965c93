"""Fit a model's rates and gates to held-out text."""
