retrograde_add_tests(retrograde::window retrograde::test_support)
