retrograde_add_tests(retrograde::partition retrograde::load retrograde::test_support fmt::fmt)
