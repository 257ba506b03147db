retrograde_add_library(cli QT
    PUBLIC retrograde::trace
    PRIVATE
        CLI11::CLI11
        retrograde::compare
        retrograde::diagnosis
        retrograde::fixes
        retrograde::formats
        retrograde::load
        retrograde::partition
        retrograde::recording
        retrograde::report
        Qt6::Gui
        retrograde::recorder
        retrograde::shrink
        retrograde::trial
        retrograde::stats
)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS RETROGRADE_VERSION="${PROJECT_VERSION}")
