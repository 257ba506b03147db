retrograde_add_tests(retrograde::engine retrograde::kernels retrograde::load)
