retrograde_add_library(stats PUBLIC retrograde::findings PRIVATE nlohmann_json::nlohmann_json)
