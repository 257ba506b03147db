retrograde_add_library(tensor NUMERIC PUBLIC Boost::headers fmt::fmt)
