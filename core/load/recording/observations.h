#pragma once

// Reads the parts of events that describe tensors, nodes and plain arguments.

#include "core/load/formats/json.h"
#include "core/load/formats/safetensors.h"
#include "core/program/observation.h"
#include "core/program/program.h"

#include <unordered_map>

namespace retrograde::recording {

class StoredValues {
public:
    explicit StoredValues(NamedArrays arrays = {});

    /// Row-major; a shape alone for null. Throws Corrupt for a key that is not there.
    Array at(const Json& key) const;

private:
    std::unordered_map<std::string, Array> arrays_;
};

/// A tensor's description. Its values, if any, stay packed unless that is its layout.
ObservedTensor readTensor(const Json& description, const StoredValues& values);
/// Puts the values where the layout says, in a storage of at least `extent` elements.
void layOut(ObservedTensor& tensor, std::int64_t extent = 0);

/// -1 for null, which is what an inference tensor has.
std::int64_t readVersion(const Json& number);
NodeKey readNodeKey(const Json& number);
/// Without its slots, which name tensors.
ObservedNode readNode(const Json& node);

/// An argument that holds no tensor.
Operand readConstant(const Json& argument);

/// `tensorAt` turns the number of a tensor, or null, into its register.
template <class TensorAt>
Operand readArgument(const Json& argument, const TensorAt& tensorAt) {
    const auto isTensor = [](const Json& item) { return item.isObject() && item["tensor"]; };
    if (isTensor(argument)) {
        return tensorAt(argument["tensor"]);
    }
    bool holdsTensors = false;
    if (argument.isList()) {
        argument.forEach([&](const Json& item) { holdsTensors = holdsTensors || isTensor(item); });
    }
    if (!holdsTensors) {
        return readConstant(argument);
    }
    Operand::List tensors;
    argument.forEach([&](const Json& item) { tensors.push_back(tensorAt(item["tensor"])); });
    return tensors;
}

} // namespace retrograde::recording
