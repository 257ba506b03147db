retrograde_add_tests(retrograde::script)
