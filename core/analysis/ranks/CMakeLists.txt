retrograde_add_library(ranks PUBLIC retrograde::findings PRIVATE retrograde::ops)
