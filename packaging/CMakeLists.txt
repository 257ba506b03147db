# What makes the installed program a desktop application, and the Debian package of it.

set(RETROGRADE_APP_ID local.retrograde.Retrograde)
# The description in the AppStream data and in the package.
set(RETROGRADE_PITCH
    "Retrograde runs a PyTorch script, a recording or an exported model on its own"
    "autograd engine and shows the node at which backward fails, the line that"
    "caused it, and fixes that it has tried. It steps through backward in a window,"
    "and writes reports that can be sent to a colleague or pasted into an issue.")
list(JOIN RETROGRADE_PITCH "\n" RETROGRADE_PITCH)

add_subdirectory(desktop)
add_subdirectory(manual)

install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/retrograde OPTIONAL)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/retrograde)

include(debian/Package.cmake)
