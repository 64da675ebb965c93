"""The one scoring path: the lookup, the topics, the cache and the gates."""
