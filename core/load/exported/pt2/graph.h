// The graph of a torch.export archive, as models/model.json holds it.
#pragma once

#include "core/load/exported/model.h"
#include "core/load/formats/json.h"

namespace retrograde::exported::pt2 {

struct Graph;

struct Operand {
    enum class Kind : std::uint8_t { Literal, Reference, TensorList, NumberList, Graph };

    Kind kind = Kind::Literal;
    /// Never holds a tensor.
    Value literal;
    /// Of the tensor or symbolic number that it refers to.
    std::string name;
    std::vector<Operand> items;
    std::shared_ptr<Graph> graph;

    std::string text() const;
};

struct NamedOperand {
    /// Empty for a higher-order op.
    std::string parameter;
    Operand operand;
};

struct Node {
    std::string name;
    /// Such as "torch.ops.aten.linear.default" or "_operator.mul".
    std::string target;
    std::vector<NamedOperand> inputs;
    /// With lists flattened, and an empty name for a result that nothing reads.
    std::vector<std::string> outputs;
    /// Python's traceback text.
    std::string stackTrace;
    std::string module;
    /// Of that module, without its package.
    std::string moduleClass;
    /// In the listing.
    int line = 0;
    /// The values that nothing reads after this node.
    std::vector<std::string> lastUses;
};

struct Graph {
    /// An input that is a constant has no name.
    std::vector<std::string> inputs;
    std::vector<Node> nodes;
    std::vector<Operand> outputs;
};

/// These throw Corrupt, or a Refusal for what is valid but not supported.
Graph parseGraph(const Json& json, std::int64_t nestingLeft);
DType parseDType(const Json& code);
/// A TensorMeta without symbolic sizes.
Layout parseLayout(const Json& meta);

} // namespace retrograde::exported::pt2
