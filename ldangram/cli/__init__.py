"""Commands: each parses its arguments, calls a public function and prints the result.

To add one, write it with `options.call` and list it in `main._COMMAND_GROUPS`. Name the public
function only inside the command, as `ldangram.train`: that imports it, and `--help` must not wait
for numba.
"""
