retrograde_add_library(trial QT
    PUBLIC retrograde::fixes
    PRIVATE
        Qt6::Core
        nlohmann_json::nlohmann_json
        retrograde::findings
        retrograde::formats
        retrograde::recording
        retrograde::recorder
)
# Qt6::Core alone fits none of the precompiled headers.
set_target_properties(retrograde_trial PROPERTIES DISABLE_PRECOMPILE_HEADERS ON AUTOMOC OFF)
