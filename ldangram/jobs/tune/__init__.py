"""Refit how a model adapts."""
