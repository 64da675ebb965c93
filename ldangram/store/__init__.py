"""Arrays, manifests and commits on disk."""
