retrograde_add_library(shrink
    PUBLIC retrograde::findings
    PRIVATE retrograde::diagnosis retrograde::engine retrograde::errors retrograde::ops retrograde::script fmt::fmt
)
