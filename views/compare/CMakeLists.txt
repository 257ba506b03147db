retrograde_add_library(compare_view QT PUBLIC retrograde::compare retrograde::graph_view PRIVATE retrograde::panels)
