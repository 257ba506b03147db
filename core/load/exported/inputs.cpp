#include "core/load/exported/inputs.h"

#include "core/load/formats/files.h"
#include "core/load/formats/numpy.h"
#include "core/load/input_error.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace retrograde::exported {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

std::string inputsText(const ModelInterface& interface) {
    std::vector<std::string> texts(interface.inputs.size());
    std::transform(interface.inputs.begin(), interface.inputs.end(), texts.begin(),
                   [](const DeclaredInput& input) { return input.name + ": " + input.typeText(); });
    return texts.empty() ? "the model has no inputs" : "the model's inputs are " + commaSeparated(texts);
}

NamedArrays readArrays(const std::string& path, const ModelInterface& interface, const Limits& limits) {
    const std::string start = readFile(path, 9);
    if (start.starts_with("PK")) {
        return readNpz(path, limits.unpackedBytes);
    }
    if (start.starts_with("\x93NUMPY") || path.ends_with(".npy")) {
        // A lone array has no name but its file's.
        const std::string name =
            interface.inputs.size() == 1 ? interface.inputs[0].name : std::filesystem::path(path).stem().string();
        return {{name, parseNpy(readFile(path), path)}};
    }
    if (!start.ends_with('{') && !path.ends_with(".safetensors")) {
        throw InputError(path, "is not an .npy, .npz or safetensors file");
    }
    return parseSafetensors(readFile(path), path);
}

/// Binds the dynamic sizes that `actual` settles. False if it contradicts the declaration or an earlier binding.
bool settle(const DeclaredSize& declared, std::int64_t actual, Sizes& sizes) {
    if (declared.name.empty()) {
        return actual == declared.offset;
    }
    const std::int64_t multiple = actual - declared.offset;
    return multiple % declared.factor == 0 &&
           sizes.emplace(declared.name, multiple / declared.factor).first->second == multiple / declared.factor;
}

/// The user may name a size as the model does, or by a place where it stands, such as "x.0".
Sizes chosenSizes(const ModelInterface& interface, const Sizes& chosen) {
    std::map<std::string, DeclaredSize> known;
    for (const DeclaredInput& input : interface.inputs) {
        for (std::size_t d = 0; d < input.sizes.size(); ++d) {
            if (const DeclaredSize& size = input.sizes[d]; !size.name.empty()) {
                known[size.name] = {.name = size.name};
                known.emplace(fmt::format("{}.{}", input.name, d), size);
            }
        }
    }
    Sizes sizes;
    for (const auto& [name, value] : chosen) {
        const auto size = known.find(name);
        if (size == known.end()) {
            throw Refusal(fmt::format("--size: there is no dynamic size '{}'; {}", name, inputsText(interface)));
        }
        if (!settle(size->second, value, sizes)) {
            throw Refusal(fmt::format("--size: {}={} contradicts the model or another --size; {}", name, value,
                                      inputsText(interface)));
        }
    }
    return sizes;
}

Array fitted(const Array& array, const DeclaredInput& input, Sizes& sizes, const std::string& path) {
    bool fits = array.sizes.size() == input.sizes.size();
    for (std::size_t d = 0; fits && d < input.sizes.size(); ++d) {
        fits = settle(input.sizes[d], array.sizes[d], sizes);
    }
    const bool losesPart = (isFloating(array.dtype) && !isDifferentiable(input.dtype)) ||
                           (isComplex(array.dtype) && !isComplex(input.dtype));
    if (!fits || losesPart) {
        std::string bound;
        for (const auto& [name, value] : sizes) {
            bound += fmt::format(", {} = {}", name, value);
        }
        throw InputError(path, fmt::format("'{}' is {}{}, but the model takes {}{}", input.name, dtypeName(array.dtype),
                                           shapeText(array.sizes), input.typeText(), bound));
    }
    Array converted = array.packed(input.dtype);
    if (isInteger(input.dtype) && converted.toIntegers() != array.toIntegers()) {
        throw InputError(path,
                         fmt::format("'{}' has values that do not fit in {}", input.name, dtypeName(input.dtype)));
    }
    return converted;
}

Shape shapeOf(const DeclaredInput& input, const Sizes& sizes) {
    Shape shape;
    for (const DeclaredSize& size : input.sizes) {
        shape.push_back(size.offset + (size.name.empty() ? 0 : numel({size.factor, sizes.at(size.name)})));
    }
    return shape;
}

} // namespace

std::vector<Array> chooseInputs(const ModelInterface& interface, const RunOptions& options) {
    Sizes sizes = chosenSizes(interface, options.dynamicSizes);
    std::vector<Array> arrays(interface.inputs.size());
    const std::string& path = options.inputsPath;
    for (const auto& [name, array] : path.empty() ? NamedArrays() : readArrays(path, interface, options.limits)) {
        const auto input = std::find_if(interface.inputs.begin(), interface.inputs.end(),
                                        [&](const DeclaredInput& candidate) { return candidate.name == name; });
        if (input == interface.inputs.end()) {
            throw InputError(path, fmt::format("has an array named '{}', but {}", name, inputsText(interface)));
        }
        arrays[input - interface.inputs.begin()] = fitted(array, *input, sizes, path);
    }
    for (const DynamicSize& size : interface.dynamicSizes) {
        const std::int64_t value = sizes.emplace(size.name, size.usual).first->second;
        if (value < size.least || value > size.most) {
            throw Refusal(fmt::format("the model takes {} from {} {}, not {}", size.name, size.least,
                                      size.most == INT64_MAX ? "up" : fmt::format("to {}", size.most), value));
        }
    }
    for (std::size_t i = 0; i < arrays.size(); ++i) {
        if (!arrays[i].hasValues()) {
            arrays[i] =
                Array::shapeOnly(Layout::contiguous(shapeOf(interface.inputs[i], sizes), interface.inputs[i].dtype));
        }
    }
    return arrays;
}

Tensor madeUpInput(const DeclaredInput& input, const Shape& sizes) {
    if (isDifferentiable(input.dtype)) {
        return call("randn", {sizes, input.dtype});
    }
    // A random mask could hide a whole row, and the NaN that follows would not be the model's fault.
    if (input.name.find("mask") != std::string::npos) {
        return call(input.name.find("pad") != std::string::npos ? "zeros" : "ones", {sizes, input.dtype});
    }
    // 0 and 1 are valid tokens or classes for any model.
    return call("randint", {2, sizes, input.dtype});
}

} // namespace retrograde::exported
