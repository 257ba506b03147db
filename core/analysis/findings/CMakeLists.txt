retrograde_add_library(findings PUBLIC retrograde::trace PRIVATE retrograde::ops retrograde::python)
