retrograde_add_tests(retrograde::compare retrograde::diagnosis retrograde::load)
