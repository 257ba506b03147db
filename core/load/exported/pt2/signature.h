#pragma once

#include "core/load/exported/pt2/graph.h"

namespace retrograde::exported::pt2 {

/// Where one of the graph's inputs comes from.
struct InputSource {
    enum class Kind : std::uint8_t { Parameter, OtherWeight, UserTensor, Literal };

    Kind kind = Kind::Literal;
    /// A weight's name in the module tree, such as "layer1.0.conv1.weight".
    std::string weight;
    Value literal;
};

struct Signature {
    /// One for each input of the graph.
    std::vector<InputSource> sources;
    /// The graph's outputs that the user's forward returns; the others are updated buffers.
    std::vector<std::size_t> userOutputs;
    ModelInterface interface;
};

/// `program` is the root of models/model.json. Throws as parseGraph does.
Signature parseSignature(const Json& program, const Graph& graph);

} // namespace retrograde::exported::pt2
