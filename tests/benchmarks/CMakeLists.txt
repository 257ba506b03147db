# Each bench_*.cpp is a program that `packaging/dev bench` runs.
function(retrograde_add_benchmark name)
    add_executable(${name} EXCLUDE_FROM_ALL ${name}.cpp)
    target_link_libraries(${name} PRIVATE retrograde_options retrograde_allocator ${ARGN})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    add_dependencies(benchmarks ${name})
endfunction()
add_custom_target(benchmarks)

retrograde_add_benchmark(bench_bookkeeping retrograde::load retrograde::test_support)
retrograde_add_benchmark(bench_kernels retrograde::engine retrograde::kernels retrograde::load retrograde::test_support)
retrograde_add_benchmark(bench_partition retrograde::partition retrograde::load retrograde::test_support)
retrograde_add_benchmark(bench_graph retrograde::graph_view retrograde::load fmt::fmt)
retrograde_add_benchmark(bench_stepping retrograde::window fmt::fmt)
