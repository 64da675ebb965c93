"""Commands: each parses its arguments, calls a public function and prints the result.

To add one, write it with `calling.call` and list it in `main._JOBS`. Name the public function only
inside the command, as `ldangram.train`: that imports it, and `--help` must not wait for numba.
"""
