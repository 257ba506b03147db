# The program carries the Python package as a resource, so `record` needs nothing installed.
retrograde_add_library(recorder FLAT PUBLIC Qt6::Core PRIVATE retrograde::formats)
file(GLOB_RECURSE package CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} retrograde/*.py retrograde/*.txt)
qt_add_resources(retrograde_recorder recorder PREFIX /recorder FILES ${package})
# Qt6::Core alone fits none of the precompiled headers.
set_target_properties(retrograde_recorder PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
