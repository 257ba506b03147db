# See Note [One shared object per instruction set] in kernels.h. All builds have the same file name, and the loader
# looks in a run path's glibc-hwcaps folders before the run path itself.

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)

function(retrograde_add_kernels target level folder)
    add_library(${target} SHARED ${sources})
    target_link_libraries(${target} PUBLIC retrograde_options PRIVATE Eigen3::Eigen Threads::Threads)
    target_compile_definitions(${target} PRIVATE NDEBUG RETROGRADE_INSTRUCTION_SET="${level}")
    # Contraction is off so that a formula rounds alike at every level.
    # The warnings come from Eigen's use of the AVX-512 headers and of vector types as template arguments.
    target_compile_options(${target} PRIVATE ${ARGN} -O2 -ftree-vectorize -fno-math-errno -ffp-contract=off
        -Wno-uninitialized -Wno-ignored-attributes $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
    target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME retrograde_kernels CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder} INSTALL_RPATH "")
    install(TARGETS ${target} LIBRARY DESTINATION ${RETROGRADE_INSTALL_LIBDIR}/${folder})
endfunction()

retrograde_add_kernels(retrograde_kernels baseline "")
add_library(retrograde::kernels ALIAS retrograde_kernels)

# The levels differ in nothing that ThreadSanitizer looks at.
if(RETROGRADE_SANITIZE STREQUAL thread)
    return()
endif()

foreach(level x86-64-v3 x86-64-v4)
    retrograde_add_kernels(retrograde_kernels_${level} ${level} glibc-hwcaps/${level} -march=${level})
    set_target_properties(retrograde_kernels_${level} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    add_dependencies(retrograde_kernels retrograde_kernels_${level})
endforeach()
