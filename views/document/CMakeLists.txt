retrograde_add_library(document QT PUBLIC retrograde::trace Qt6::Gui)
