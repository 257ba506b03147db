// Note [Constants]
// An ONNX graph computes its shapes with ordinary ops. A node whose inputs are all constants runs on a scratch engine
// and gives a constant, as does Shape. So that arithmetic stays out of the trace, and still has its values in a run
// on shapes alone.
#pragma once

#include "core/load/exported/onnx/lowering.h"

namespace retrograde::exported::onnx {

/// A constant gets its tensor when a traced op first takes it.
struct Binding {
    std::optional<Array> constant;
    Tensor tensor;

    const Tensor& traced();
};
using Bindings = std::vector<Binding>;

/// The values of one run of a graph. A nested graph also sees those around it.
struct Scope {
    std::unordered_map<std::string, Binding> values;
    Scope* outer = nullptr;

    /// Throws OpError if there is none.
    Binding& operator[](const std::string& name);
};

class Interpreter {
public:
    Interpreter(Engine& engine, FileId listing, Int opset) : engine_(engine), listing_(listing), opset_(opset) {}

    static bool knows(const std::string& op);
    /// Binds the node's outputs in `scope`.
    void run(const Node& node, Scope& scope);

private:
    Bindings evaluate(const Node& node, Scope& scope);
    Bindings fold(const Node& node, Scope& scope) const;
    Bindings runNested(const Node& node, std::string_view attribute, Scope& outer, Bindings inputs);
    Bindings loop(const Node& node, Scope& scope);
    Bindings scan(const Node& node, Scope& scope);
    bool holds(const Binding& condition, const Node& node) const;
    void moveTo(const Node& node);

    Engine& engine_;
    FileId listing_;
    Int opset_;
    Int steps_ = 0;
};

} // namespace retrograde::exported::onnx
