// An ONNX model as plain values, so that only one file has to know protobuf.
#pragma once

#include "core/load/exported/model.h"

namespace retrograde::exported::onnx {

struct Node {
    std::string name;
    /// With its domain in front, unless that is the standard one.
    std::string op;
    /// An optional input or output that is left out has an empty name.
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::map<std::string, Value, std::less<>> attributes;
    /// The attribute "value", where that is a tensor.
    std::optional<Array> tensor;
};

struct Initializer {
    std::string name;
    Layout layout;
    /// Reads the values, which may lie in a file of their own. Throws Refusal or InputError.
    std::function<Array()> read;
};

struct File {
    std::int64_t opset = 0;
    /// The program that wrote it, and its version.
    std::pair<std::string, std::string> producer;
    ModelInterface interface;
    std::vector<Initializer> initializers;
    std::vector<Node> nodes;
};

/// Throws InputError or Refusal.
File readFile(const std::string& path);
/// By the numbers of TensorProto.DataType. Throws Unsupported.
DType dtypeOf(std::int64_t code);

} // namespace retrograde::exported::onnx
