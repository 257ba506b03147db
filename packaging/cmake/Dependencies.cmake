# Every library that the program uses, and what for.

# A current ONNX loads protobuf's own package file, which clashes with the targets of CMake's module for it.
set(CMAKE_FIND_PACKAGE_PREFER_CONFIG ON)

macro(retrograde_require package purpose)
    find_package(${package} ${ARGN})
    set_package_properties(${package} PROPERTIES TYPE REQUIRED PURPOSE "${purpose}")
endmacro()

retrograde_require(Threads "Runs, layouts and kernels off the GUI thread")
retrograde_require(Qt6 "The window, reports and tests" 6.4 COMPONENTS Widgets Svg Test)
retrograde_require(Eigen3 "Numeric kernels" NO_MODULE)
retrograde_require(absl "Small vectors and hash tables")
retrograde_require(Boost "Intrusive pointers and lists, and max-flow" 1.74)
retrograde_require(mimalloc "Allocating a run's millions of small objects")
retrograde_require(fmt "Text formatting")
retrograde_require(Iconv "Source files in other encodings")
retrograde_require(CLI11 "The command line")
retrograde_require(nlohmann_json "Writing JSON")
retrograde_require(simdjson "Reading recordings and exported graphs")
retrograde_require(Protobuf "Reading ONNX files")
retrograde_require(ONNX "The message types of ONNX files")
retrograde_require(PkgConfig "Finding Graphviz and libzip")

# Older versions of ONNX give their targets no namespace.
if(TARGET onnx_proto AND NOT TARGET ONNX::onnx_proto)
    add_library(ONNX::onnx_proto ALIAS onnx_proto)
endif()

# libdtl, which compares texts for patches, is only headers and has no package file.
find_path(DTL_INCLUDE_DIR dtl/dtl.hpp REQUIRED)
add_library(dtl INTERFACE IMPORTED)
target_include_directories(dtl INTERFACE ${DTL_INCLUDE_DIR})

# So is conda-forge's utfcpp, which checks, counts and writes UTF-8.
find_path(UTF8_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
add_library(utf8cpp INTERFACE IMPORTED)
target_include_directories(utf8cpp INTERFACE ${UTF8_INCLUDE_DIR})

pkg_check_modules(Graphviz REQUIRED IMPORTED_TARGET libgvc libcgraph)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
