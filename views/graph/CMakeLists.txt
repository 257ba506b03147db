retrograde_add_library(graph_view QT
    PUBLIC retrograde::document retrograde::inspection retrograde::layout Qt6::Widgets
    PRIVATE retrograde::findings fmt::fmt)
add_dependencies(retrograde_graph_view retrograde-layout)
