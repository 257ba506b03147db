retrograde_add_library(recording PUBLIC retrograde::engine PRIVATE retrograde::formats simdjson::simdjson fmt::fmt)
