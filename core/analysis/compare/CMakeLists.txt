retrograde_add_library(compare NUMERIC PUBLIC retrograde::findings PRIVATE retrograde::autograd retrograde::errors)
