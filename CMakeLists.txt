cmake_minimum_required(VERSION 3.25)
project(Retrograde VERSION 0.1.0 DESCRIPTION "A debugger for autograd graphs" LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(CTest)
include(FeatureSummary)
include(GNUInstallDirs)
include(packaging/cmake/Toolchain.cmake)
include(packaging/cmake/Dependencies.cmake)
include(packaging/cmake/Targets.cmake)

add_subdirectory(core)
retrograde_add_folders(resources views app packaging)
if(BUILD_TESTING)
    retrograde_add_folders(tests)
endif()

feature_summary(WHAT REQUIRED_PACKAGES_FOUND FATAL_ON_MISSING_REQUIRED_PACKAGES)
