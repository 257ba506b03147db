retrograde_add_library(partition_view QT PUBLIC retrograde::partition retrograde::graph_view PRIVATE retrograde::panels)
