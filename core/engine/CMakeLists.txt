retrograde_add_library(engine NUMERIC PUBLIC retrograde::autograd retrograde::ops)
