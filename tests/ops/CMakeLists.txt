retrograde_add_library(op_samples PUBLIC retrograde::engine retrograde::ops)
# The library has the helpers; each tst_*.cpp is a program of its own.
set_property(TARGET retrograde_op_samples PROPERTY SOURCES samples.cpp)
retrograde_add_tests(retrograde::op_samples retrograde::test_support fmt::fmt)
