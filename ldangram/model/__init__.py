"""A stored model, the one lookup of its n-grams, and an object for each method."""
