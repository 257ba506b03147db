retrograde_add_tests(retrograde::python retrograde::test_support)
