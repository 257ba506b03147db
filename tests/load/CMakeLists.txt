retrograde_add_folders(formats script recording exported)
