retrograde_add_tests(retrograde::engine retrograde::load)
