#include "core/load/recording/observations.h"

#include "core/trace/records.h"

#include <cstring>
#include <limits>

namespace retrograde::recording {
namespace {

constexpr std::size_t kMaxDimensions = 64;
/// Far above any real tensor, and low enough that byte counts cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

/// Types that the engine lacks are replayed as the nearest one, without values.
DType nearestDType(std::string_view name) {
    if (const std::optional<DType> known = dtypeNamed(name)) {
        return *known;
    }
    if (name.starts_with("complex")) {
        return DType::Complex64;
    }
    return name.starts_with("float") ? DType::Half : DType::Int64;
}

Shape readShape(const Json& list) {
    Shape shape;
    list.forEach([&](const Json& size) { shape.push_back(static_cast<std::int64_t>(size.index(kMaxElements))); });
    if (shape.size() > kMaxDimensions) {
        throw Corrupt("a tensor has more than 64 dimensions");
    }
    return shape;
}

Layout readLayout(const Json& description) {
    const Shape sizes = readShape(description["shape"]);
    double elements = 1;
    for (const std::int64_t size : sizes) {
        elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
    }
    if (elements > kMaxElements) {
        throw Corrupt("a tensor is impossibly large");
    }
    Layout layout = Layout::contiguous(sizes, nearestDType(description["dtype"].text()));
    if (const Json strides = description["strides"]) {
        layout.strides = readShape(strides);
    }
    if (const Json offset = description["offset"]) {
        layout.offset = static_cast<std::int64_t>(offset.index(kMaxElements));
    }
    if (layout.strides.size() != sizes.size()) {
        throw Corrupt("a tensor's strides do not match its shape");
    }
    double reach = 0;
    for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
        reach += static_cast<double>(sizes[dim]) * static_cast<double>(layout.strides[dim]);
    }
    if (reach > kMaxElements) {
        throw Corrupt("a tensor's strides are impossibly large");
    }
    return layout;
}

std::uint8_t readNonFinite(const Json& description) {
    if (!description["non_finite"].flag()) {
        return kFinite;
    }
    if (description["nan"].flag()) {
        return kHasNan;
    }
    return description["inf"].flag() ? kHasInf : kHasNan | kHasInf;
}

double readSpecialFloat(std::string_view text) {
    if (text == "nan") {
        return std::numeric_limits<double>::quiet_NaN();
    }
    return text == "-inf" ? -std::numeric_limits<double>::infinity() : std::numeric_limits<double>::infinity();
}

Operand readList(const Json& list) {
    Operand::Integers integers;
    Operand::Reals reals;
    bool allIntegers = true;
    bool allNumbers = true;
    list.forEach([&](const Json& item) {
        const Operand value = item.isList() ? Operand() : readConstant(item);
        allNumbers = allNumbers && value.isNumber();
        allIntegers = allIntegers && allNumbers && !value.is<double>();
        integers.push_back(allIntegers ? value.integer() : 0);
        reals.push_back(allNumbers ? value.real() : 0);
    });
    if (!allNumbers) {
        return {};
    }
    return allIntegers ? Operand(std::move(integers)) : Operand(std::move(reals));
}

Operand readTagged(const Json& argument) {
    if (const Json number = argument["float"]) {
        return readSpecialFloat(number.text());
    }
    if (const Json parts = argument["complex"]) {
        return readList(parts);
    }
    if (const Json dtype = argument["dtype"]) {
        return nearestDType(dtype.text());
    }
    for (const std::string_view tag : {"device", "layout", "memory_format"}) {
        if (const Json name = argument[tag]) {
            return std::string(name.text());
        }
    }
    return {};
}

} // namespace

StoredValues::StoredValues(NamedArrays arrays) {
    for (auto& [key, array] : arrays) {
        arrays_.emplace(std::move(key), std::move(array));
    }
}

Array StoredValues::at(const Json& key) const {
    if (!key) {
        return {};
    }
    const auto found = arrays_.find(std::string(key.text()));
    if (found == arrays_.end()) {
        throw Corrupt("values.safetensors has no entry \"" + std::string(key.text()) + "\"");
    }
    return found->second;
}

ObservedTensor readTensor(const Json& description, const StoredValues& values) {
    ObservedTensor tensor;
    tensor.exists = static_cast<bool>(description);
    if (!tensor.exists) {
        return tensor;
    }
    Array stored = values.at(description["values"]);
    tensor.array = description["dtype"] ? Array::shapeOnly(readLayout(description)) : Array::shapeOnly(stored);
    stored = stored.asComplex(tensor.array.sizes, tensor.array.dtype);
    if (stored.hasValues()) {
        if (stored.sizes != tensor.array.sizes || stored.dtype != tensor.array.dtype) {
            throw Corrupt("a tensor's stored values have another shape or type than it has");
        }
        (tensor.array.layout() == stored.layout() ? tensor.array.buffer : tensor.packed) = stored.buffer;
    }
    const Json version = description["version"];
    tensor.version = version ? static_cast<std::int64_t>(version.index(UINT32_MAX)) : 0;
    tensor.isInference = !version;
    tensor.requiresGrad = description["requires_grad"].flag();
    tensor.nonFinite = readNonFinite(description);
    tensor.device = Symbol(description["device"].textOr(""));
    tensor.node = description["node"].isInteger() ? readNodeKey(description["node"]) : NodeKey();
    return tensor;
}

void layOut(ObservedTensor& tensor, std::int64_t extent) {
    const Array values = tensor.values();
    if (!values.hasValues() || (!tensor.packed && extent <= values.extent())) {
        return;
    }
    const Array storage = Array::zeros({std::max(extent, tensor.array.extent())}, values.dtype);
    tensor.array = storage.viewed(tensor.array);
    tensor.packed = nullptr;
    copyInto(tensor.array, values);
}

std::int64_t readVersion(const Json& number) {
    return number.integerOr(-1) == -1 ? -1 : static_cast<std::int64_t>(number.index(UINT32_MAX));
}

NodeKey readNodeKey(const Json& number) {
    const std::size_t key = number ? number.index(NodeKey::kNone) : 0;
    return key == 0 ? NodeKey() : NodeKey(key);
}

ObservedNode readNode(const Json& node) {
    ObservedNode observed{readNodeKey(node["id"]), Symbol(node["name"].text())};
    node["edges"].forEach([&](const Json& edge) {
        ObservedEdge& added = observed.edges.emplace_back();
        if (edge) {
            const auto port = static_cast<std::uint32_t>(edge.at(2).index(UINT32_MAX));
            added = {readNodeKey(edge.at(0)), Symbol(edge.at(1).text()), port};
        }
    });
    return observed;
}

Operand readConstant(const Json& argument) {
    if (!argument) {
        return {};
    }
    if (argument.isFlag()) {
        return argument.flag();
    }
    if (argument.isInteger()) {
        return argument.integer();
    }
    if (argument.isText()) {
        return std::string(argument.text());
    }
    if (argument.isList()) {
        return readList(argument);
    }
    return argument.isObject() ? readTagged(argument) : argument.real();
}

} // namespace retrograde::recording
