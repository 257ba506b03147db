retrograde_add_folders(graph compare partition panels)
