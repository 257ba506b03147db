// The reading and lowering of ONNX models. Inputs are in protobuf's text format: its binary parser is not ours.

#include "tests/fuzz/harness.h"

#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

using namespace retrograde::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const google::protobuf::LogSilencer silence;
    onnx::ModelProto model;
    if (!google::protobuf::TextFormat::ParseFromString(std::string(textOf(data, size)), &model)) {
        return -1;
    }
    examine(writeInput("model.onnx", model.SerializeAsString()));
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t maxSize,
                                               unsigned seed) {
    return mutateText(data, size, maxSize, seed);
}
