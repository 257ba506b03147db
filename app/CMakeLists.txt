retrograde_add_folders(layout recorder trial cli window)

add_executable(retrograde main.cpp)
target_link_libraries(retrograde PRIVATE retrograde_allocator retrograde::cli retrograde::window)
install(TARGETS retrograde)
