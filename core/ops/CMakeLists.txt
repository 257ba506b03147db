retrograde_add_library(ops NUMERIC PUBLIC retrograde::autograd PRIVATE retrograde::kernels)
