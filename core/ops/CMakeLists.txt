retrograde_add_library(ops NUMERIC PUBLIC retrograde::autograd PRIVATE retrograde::kernels fmt::fmt)
# Integer tensors wrap on overflow, as PyTorch's do.
target_compile_options(retrograde_ops PRIVATE -fwrapv)
