retrograde_add_library(ops NUMERIC PUBLIC retrograde::autograd PRIVATE retrograde::decompositions retrograde::kernels fmt::fmt)
# Integer tensors wrap on overflow, as PyTorch's do.
target_compile_options(retrograde_ops PRIVATE -fwrapv)
# Clang refuses headers that were precompiled without that flag.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set_target_properties(retrograde_ops PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM retrograde_headers_wrapping)
endif()
