retrograde_add_library(fixes
    PUBLIC retrograde::diagnosis
    PRIVATE retrograde::findings retrograde::engine retrograde::formats retrograde::python retrograde::script fmt::fmt
)
