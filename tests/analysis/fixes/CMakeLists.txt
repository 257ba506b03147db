retrograde_add_tests(retrograde::fixes retrograde::test_support)
