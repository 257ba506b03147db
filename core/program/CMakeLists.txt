retrograde_add_library(program NUMERIC PUBLIC retrograde::tensor)
