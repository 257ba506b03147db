retrograde_add_folders(formats script recording exported)

if(TARGET retrograde::script)
    retrograde_add_library(load FLAT PUBLIC retrograde::trace PRIVATE retrograde::exported retrograde::formats retrograde::recording retrograde::script)
endif()
