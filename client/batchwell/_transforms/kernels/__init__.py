"""The loops that Numba compiles. Only `compilation.Kernel` imports these modules.

Inner loops run over whole slices from index 0, because LLVM vectorizes a loop only if it can
prove that no index is negative.
"""
