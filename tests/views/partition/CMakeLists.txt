retrograde_add_tests(retrograde::partition_view retrograde::load)
