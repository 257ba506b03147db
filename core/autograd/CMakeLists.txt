retrograde_add_library(autograd NUMERIC PUBLIC retrograde::trace PRIVATE retrograde::kernels)
