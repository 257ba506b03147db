retrograde_add_library(overview QT PUBLIC retrograde::panels)
