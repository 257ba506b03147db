retrograde_add_library(window QT
    PUBLIC retrograde::panels retrograde::graph_view retrograde::recorder
    PRIVATE
        retrograde::diagnosis
        retrograde::findings
        retrograde::load
        retrograde::report
        Qt6::Svg
)
retrograde_carry_resources(retrograde_window)
