"""Compiled building blocks that know nothing of language models."""
