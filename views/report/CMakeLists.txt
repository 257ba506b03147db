retrograde_add_library(report QT
    PUBLIC retrograde::findings retrograde::autograd retrograde::formats
    PRIVATE retrograde::diagnosis retrograde::graph_view retrograde::partition retrograde::shrink retrograde::stats
        Qt6::Svg fmt::fmt)
target_sources(retrograde_report PRIVATE ${PROJECT_SOURCE_DIR}/resources/report/report.qrc)
set_target_properties(retrograde_report PROPERTIES AUTORCC ON)
set_source_files_properties(evidence.cpp sarif.cpp PROPERTIES COMPILE_DEFINITIONS RETROGRADE_VERSION="${PROJECT_VERSION}")
