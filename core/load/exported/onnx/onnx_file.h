// An ONNX model as plain values, so that what runs it does not have to know protobuf.
#pragma once

#include "core/load/exported/model.h"

namespace retrograde::exported::onnx {

struct Graph;

struct Node {
    std::string name;
    /// With its domain in front, unless that is the standard one.
    std::string op;
    /// An optional input or output that is left out has an empty name.
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    /// A list of strings is one string, with spaces between them.
    std::map<std::string, Value, std::less<>> attributes;
    /// The attribute "value", where that is a tensor.
    std::optional<Array> tensor;
    /// The branches of If, and the body of Loop or Scan.
    std::map<std::string, std::shared_ptr<Graph>, std::less<>> graphs;
    /// In the model's listing.
    int line = 0;
};

/// A nested graph. Its initializers have become Constant nodes.
struct Graph {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<Node> nodes;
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

/// Calls of local functions are replaced by their bodies. Throws InputError or Refusal.
File readFile(const std::string& path, const Limits& limits);
/// By the numbers of TensorProto.DataType. Throws Unsupported.
DType dtypeOf(std::int64_t code);

} // namespace retrograde::exported::onnx
