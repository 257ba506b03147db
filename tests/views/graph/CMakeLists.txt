retrograde_add_tests(retrograde::graph_view retrograde::load retrograde::diagnosis)
