retrograde_add_library(inspection PUBLIC retrograde::findings PRIVATE retrograde::ops retrograde::python)
