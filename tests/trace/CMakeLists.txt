retrograde_add_tests(retrograde::load)
