"""Word classes: clustering, and the stage of a model that holds them and their n-grams."""
