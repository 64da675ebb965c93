"""Keep the documents of a pool that are like good text, or that belong to a domain."""
