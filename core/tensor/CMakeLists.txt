retrograde_add_library(tensor NUMERIC PUBLIC absl::inlined_vector Boost::headers fmt::fmt)
