# The examples and icons that the window carries. Report templates belong to views/report.
file(GLOB carried CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} examples/*.py examples/index.json icons/*.svg)
qt_add_library(retrograde_resources STATIC)
add_library(retrograde::resources ALIAS retrograde_resources)
qt_add_resources(retrograde_resources window_resources PREFIX / FILES ${carried})
