"""The sorted n-gram tables, the index that holds them, and Kneser-Ney."""
