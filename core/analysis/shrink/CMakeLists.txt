retrograde_add_library(shrink
    PUBLIC retrograde::trace
    PRIVATE retrograde::errors retrograde::findings retrograde::ops retrograde::script fmt::fmt
)
