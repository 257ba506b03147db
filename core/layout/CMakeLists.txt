retrograde_add_library(layout NUMERIC FLAT PRIVATE Threads::Threads)

file(RELATIVE_PATH libexec_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/retrograde)
set_source_files_properties(dot_process.cpp PROPERTIES
    COMPILE_DEFINITIONS RETROGRADE_LIBEXEC_FROM_BIN="${libexec_from_bin}")

add_subdirectory(dot)
