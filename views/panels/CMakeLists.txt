retrograde_add_library(panels QT PUBLIC retrograde::document Qt6::Widgets)
