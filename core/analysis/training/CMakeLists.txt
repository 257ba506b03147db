retrograde_add_library(training PUBLIC retrograde::findings)
