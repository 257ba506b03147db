retrograde_add_library(window QT
    PUBLIC retrograde::panels retrograde::graph_view retrograde::overview retrograde::recorder retrograde::trial
    PRIVATE
        retrograde::compare_view
        retrograde::diagnosis
        retrograde::exported
        retrograde::findings
        retrograde::fixes
        retrograde::formats
        retrograde::load
        retrograde::partition_view
        retrograde::ranks_view
        retrograde::recording
        retrograde::report
        retrograde::shrink
        Qt6::Svg
)
retrograde_carry_resources(retrograde_window)
