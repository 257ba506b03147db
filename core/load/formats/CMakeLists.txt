retrograde_add_library(formats PUBLIC retrograde::autograd PRIVATE PkgConfig::Zip nlohmann_json::nlohmann_json simdjson::simdjson Threads::Threads)
