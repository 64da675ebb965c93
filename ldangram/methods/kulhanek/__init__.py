"""The thesis's method: a Kneser-Ney model for each topic."""
