retrograde_add_library(ranks_view QT PUBLIC retrograde::panels retrograde::ranks)
