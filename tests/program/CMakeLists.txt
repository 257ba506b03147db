retrograde_add_tests(retrograde::program)
