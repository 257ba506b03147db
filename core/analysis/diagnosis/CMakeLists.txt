retrograde_add_library(diagnosis
    PUBLIC retrograde::findings retrograde::autograd nlohmann_json::nlohmann_json
    PRIVATE retrograde::engine retrograde::errors retrograde::python retrograde::ranks retrograde::training retrograde::warnings absl::strings
)
