retrograde_add_tests(retrograde::panels retrograde::load retrograde::diagnosis)
