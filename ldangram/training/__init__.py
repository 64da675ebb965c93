"""Variational EM, and the two methods built on it."""
