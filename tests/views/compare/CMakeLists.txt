retrograde_add_tests(retrograde::compare_view retrograde::panels retrograde::load)
