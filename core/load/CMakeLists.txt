retrograde_add_folders(formats script recording exported)

retrograde_add_library(load FLAT
    PUBLIC retrograde::trace
    PRIVATE retrograde::exported retrograde::formats retrograde::recording retrograde::script
)
