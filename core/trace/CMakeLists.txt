retrograde_add_library(trace NUMERIC PUBLIC retrograde::program)
