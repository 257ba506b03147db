# The man page and the shell completions are written from the table that the parser reads.

add_executable(retrograde-manual main.cpp completion.cpp man_page.cpp)
target_link_libraries(retrograde-manual PRIVATE retrograde::cli fmt::fmt)
set_target_properties(retrograde-manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(out ${CMAKE_CURRENT_BINARY_DIR})
set(files ${out}/retrograde.1.gz ${out}/retrograde.bash ${out}/_retrograde ${out}/retrograde.fish)
add_custom_command(OUTPUT ${files}
    COMMAND retrograde-manual ${out}
    COMMAND gzip -9nf ${out}/retrograde.1
    DEPENDS retrograde-manual
    VERBATIM)
add_custom_target(retrograde_manual ALL DEPENDS ${files})

install(FILES ${out}/retrograde.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${out}/retrograde.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME retrograde)
install(FILES ${out}/_retrograde DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
install(FILES ${out}/retrograde.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
