"""N-gram tables: counting, Kneser-Ney, the stored model and its lookup."""
