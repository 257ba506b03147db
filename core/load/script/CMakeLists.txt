retrograde_add_library(script PUBLIC retrograde::engine PRIVATE fmt::fmt Threads::Threads)
