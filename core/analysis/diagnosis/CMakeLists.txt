retrograde_add_library(diagnosis
    PUBLIC retrograde::findings retrograde::autograd nlohmann_json::nlohmann_json
    PRIVATE retrograde::errors retrograde::python retrograde::training retrograde::warnings absl::strings
)
