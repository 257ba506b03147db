add_executable(retrograde-layout main.cpp)
target_link_libraries(retrograde-layout PRIVATE retrograde::layout_dot)
install(TARGETS retrograde-layout DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/retrograde)
