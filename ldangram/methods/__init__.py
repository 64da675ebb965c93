"""The ways to combine topics with n-grams. Each trains and scores in its own folder."""
