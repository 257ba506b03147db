retrograde_add_library(panels QT
    PUBLIC retrograde::document retrograde::inspection retrograde::stats Qt6::Widgets
    PRIVATE retrograde::formats)
