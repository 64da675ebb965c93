"""The ways to combine topics with n-grams. Each trains, scores, prunes and packs itself."""
