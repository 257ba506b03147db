retrograde_add_library(test_support PUBLIC Qt6::Core)
# Qt6::Core alone fits none of the precompiled headers.
set_target_properties(retrograde_test_support PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
