retrograde_add_library(test_support PUBLIC Qt6::Core)
