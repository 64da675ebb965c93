"""Describe and check a finished store."""
