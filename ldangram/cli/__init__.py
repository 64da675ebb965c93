"""Commands: they parse, call and print. Each imports numba only once it runs."""
