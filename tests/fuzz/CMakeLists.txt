# libFuzzer comes with Clang. Each fuzz_*.cpp is a program that `packaging/dev fuzz` runs.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang OR NOT RETROGRADE_SANITIZE MATCHES address)
    # Never built: it gives clang-tidy the flags of these files.
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
    add_library(retrograde_fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(retrograde_fuzz_sources PRIVATE retrograde::load ONNX::onnx_proto)
    return()
endif()

add_library(retrograde_fuzz_support STATIC harness.cpp text_mutator.cpp)
target_link_libraries(retrograde_fuzz_support
    PUBLIC retrograde::load retrograde::formats
    PRIVATE retrograde::fixes retrograde::shrink PkgConfig::Zip)
# The harness's own branches say nothing about the code under test.
target_compile_options(retrograde_fuzz_support PRIVATE -fno-sanitize=fuzzer-no-link)

function(retrograde_add_fuzzer name)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE retrograde_fuzz_support ${ARGN})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    add_dependencies(fuzzers ${name})
endfunction()
add_custom_target(fuzzers)

retrograde_add_fuzzer(fuzz_layout_request retrograde::layout)
retrograde_add_fuzzer(fuzz_model_file)
retrograde_add_fuzzer(fuzz_npy)
retrograde_add_fuzzer(fuzz_onnx ONNX::onnx_proto)
retrograde_add_fuzzer(fuzz_op_arguments retrograde::op_samples)
retrograde_add_fuzzer(fuzz_pt2)
retrograde_add_fuzzer(fuzz_recording)
retrograde_add_fuzzer(fuzz_safetensors)
