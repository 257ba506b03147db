retrograde_add_library(script PUBLIC retrograde::engine retrograde::python PRIVATE fmt::fmt)
