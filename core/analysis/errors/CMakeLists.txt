retrograde_add_library(errors PUBLIC retrograde::findings PRIVATE retrograde::ops)
