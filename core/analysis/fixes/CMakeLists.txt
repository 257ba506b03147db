retrograde_add_library(fixes
    PUBLIC retrograde::diagnosis
    PRIVATE retrograde::findings retrograde::engine retrograde::formats retrograde::python retrograde::script dtl Iconv::Iconv fmt::fmt
)
# A member of libdtl 1.20 that nothing uses is ill-formed, and Clang 19 and GCC 15 refuse it unless told not to look.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set_source_files_properties(diff.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
        COMPILE_OPTIONS "-fdelayed-template-parsing;-Wno-delayed-template-parsing-in-cxx20")
elseif(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 15)
    set_source_files_properties(diff.cpp PROPERTIES COMPILE_OPTIONS -Wno-template-body)
endif()
