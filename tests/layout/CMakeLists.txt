retrograde_add_tests(retrograde::layout)
add_dependencies(tst_layout retrograde-layout)
