def compile_kernels(a, b): pass
