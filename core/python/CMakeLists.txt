retrograde_add_library(python NUMERIC PUBLIC retrograde::program PRIVATE utf8cpp Threads::Threads)
