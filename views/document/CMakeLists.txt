retrograde_add_library(document QT PUBLIC retrograde::findings Qt6::Gui PRIVATE retrograde::inspection)
