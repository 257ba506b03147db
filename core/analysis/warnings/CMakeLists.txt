retrograde_add_library(warnings PUBLIC retrograde::findings retrograde::autograd PRIVATE retrograde::engine retrograde::ops)
