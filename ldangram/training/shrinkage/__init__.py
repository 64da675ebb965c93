"""The default method: keep Kneser-Ney, and learn only how each n-gram leans among topics."""
