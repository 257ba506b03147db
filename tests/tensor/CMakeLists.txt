retrograde_add_tests(retrograde::formats)
