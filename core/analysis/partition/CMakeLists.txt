retrograde_add_library(partition
    PUBLIC retrograde::findings retrograde::autograd
    PRIVATE retrograde::diagnosis retrograde::engine Boost::boost fmt::fmt nlohmann_json::nlohmann_json
)
