# A folder is a library: its sources are the files in it, and its links are the layers it may use.

add_library(retrograde_options INTERFACE)
target_include_directories(retrograde_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(retrograde_options INTERFACE -Wall -Wextra -Werror=switch -Wno-missing-field-initializers)
# GCC 12's optimiser raises these falsely on std::variant, small vectors and an inlined operator new.
target_compile_options(retrograde_options INTERFACE
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-array-bounds;-Wno-stringop-overflow;-Wno-stringop-overread;-Wno-mismatched-new-delete>")
# Clang blames us for what libstdc++ 12's stable_sort calls.
target_compile_options(retrograde_options INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
target_compile_definitions(retrograde_options INTERFACE QT_NO_CAST_FROM_ASCII QT_NO_CAST_TO_ASCII QT_NO_KEYWORDS)

# Linking this replaces malloc, which the sanitizers want to do themselves.
add_library(retrograde_allocator INTERFACE)
if(NOT RETROGRADE_SANITIZE)
    target_link_libraries(retrograde_allocator INTERFACE mimalloc)
    target_compile_definitions(retrograde_allocator INTERFACE RETROGRADE_MIMALLOC)
endif()

# The threaded tests compute too little to repay the longer build.
if(NOT RETROGRADE_SANITIZE STREQUAL thread)
    set(RETROGRADE_NUMERIC_OPTIONS $<$<CONFIG:Debug>:-O1>)
endif()
# Tests spend their time in the libraries, so optimising them only slows the build.
set(RETROGRADE_TEST_OPTIONS -O0 -UQT_NO_CAST_FROM_ASCII -DQT_RESTRICTED_CAST_FROM_ASCII)

include(${CMAKE_CURRENT_LIST_DIR}/PrecompiledHeaders.cmake)

function(retrograde_add_folders)
    foreach(folder ${ARGN})
        add_subdirectory(${folder})
    endforeach()
endfunction()

# With CMAKE_UNITY_BUILD, the files of a folder are compiled as one, so that the templates which they all use are
# instantiated and optimised once. Their private names must therefore differ.
function(retrograde_compile_by_folder target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    foreach(source ${ARGN})
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME group)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
endfunction()

# retrograde_add_library(name [QT] [NUMERIC] [FLAT] [PUBLIC libraries...] [PRIVATE libraries...])
# QT runs moc, for code on Qt6::Gui. NUMERIC code is optimised in every build type. FLAT leaves out the subfolders.
function(retrograde_add_library name)
    cmake_parse_arguments(ARG "QT;NUMERIC;FLAT" "" "PUBLIC;PRIVATE" ${ARGN})
    if(ARG_FLAT)
        file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
    else()
        file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h)
    endif()
    add_library(retrograde_${name} STATIC ${sources})
    add_library(retrograde::${name} ALIAS retrograde_${name})
    target_link_libraries(retrograde_${name} PUBLIC retrograde_options ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
    set_target_properties(retrograde_${name} PROPERTIES AUTOMOC ${ARG_QT} LINKER_LANGUAGE CXX)
    if(ARG_NUMERIC)
        target_compile_options(retrograde_${name} PRIVATE ${RETROGRADE_NUMERIC_OPTIONS})
        set(headers numeric)
    elseif(ARG_QT)
        set(headers qt)
    else()
        set(headers plain)
    endif()
    retrograde_compile_by_folder(retrograde_${name} ${sources})
    target_link_libraries(retrograde_${name} PRIVATE fmt::fmt)
    target_precompile_headers(retrograde_${name} REUSE_FROM retrograde_headers_${headers})
endfunction()

# Makes one QtTest program of each tst_*.cpp in this folder, linked to the given libraries.
function(retrograde_add_tests)
    file(GLOB suites CONFIGURE_DEPENDS tst_*.cpp)
    foreach(suite ${suites})
        cmake_path(GET suite STEM name)
        add_executable(${name} ${suite})
        target_link_libraries(${name} PRIVATE retrograde_options fmt::fmt Qt6::Test ${ARGN})
        target_compile_options(${name} PRIVATE ${RETROGRADE_TEST_OPTIONS})
        target_precompile_headers(${name} REUSE_FROM retrograde_headers_tests)
        set_target_properties(${name} PROPERTIES AUTOMOC ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
        add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT
            "QT_QPA_PLATFORM=offscreen;RETROGRADE_BINARY=${PROJECT_BINARY_DIR}/bin/retrograde")
    endforeach()
endfunction()

# The kernels are private shared objects, which installed programs find relative to themselves.
set(RETROGRADE_INSTALL_LIBDIR ${CMAKE_INSTALL_LIBDIR}/retrograde)
file(RELATIVE_PATH kernels_from_programs /${CMAKE_INSTALL_BINDIR} /${RETROGRADE_INSTALL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${kernels_from_programs}")
