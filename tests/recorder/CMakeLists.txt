retrograde_add_tests(retrograde::recording retrograde::ops)
