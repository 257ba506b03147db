#include "core/load/exported/onnx/lowering.h"

#include <algorithm>

namespace retrograde::exported::onnx {

std::vector<Tensor> Call::all() const {
    expect(has(0), "an input");
    std::vector<Tensor> tensors(node.inputs.size());
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        tensors[i] = (*this)[i];
    }
    return tensors;
}

Shape Call::integers(std::size_t input) const {
    const std::vector<Int> list = values(input).toIntegers();
    return {list.begin(), list.end()};
}

Value Call::integers(std::size_t input, std::string_view name) const {
    return has(input) ? Value(integers(input)) : attribute(name);
}

Value Call::number(std::size_t input, const Value& otherwise) const {
    if (!has(input)) {
        return otherwise;
    }
    const Array array = values(input);
    expect(array.numel() == 1, "a single number");
    return isFloating(array.dtype) ? Value(array.at(0)) : Value(array.integerAt(0));
}

Value Call::attribute(std::string_view name, const Value& otherwise) const {
    const auto found = node.attributes.find(name);
    return found == node.attributes.end() ? otherwise : found->second;
}

Int Call::choice(std::string_view name, std::initializer_list<std::string_view> options, const char* otherwise) const {
    const std::string chosen = attribute(name, otherwise).string();
    const auto* found = std::ranges::find(options, chosen);
    if (found == options.end()) {
        throw Unsupported("the " + std::string(name) + " '" + chosen + "'");
    }
    return found - options.begin();
}

Int Call::axis(Int otherwise) const {
    return wrapDim(attribute("axis", otherwise).integer(), (*this)[0].dim());
}

const Lowering* Lowerings::find(std::string_view op) {
    static const Lowerings all = [] {
        Lowerings table;
        addMathOps(table);
        addShapeOps(table);
        addIndexingOps(table);
        addReductions(table);
        addLayerOps(table);
        addWindowOps(table);
        addResize(table);
        addRecurrentOps(table);
        addAttentionOps(table);
        return table;
    }();
    const auto found = all.table_.find(op);
    return found == all.table_.end() ? nullptr : &found->second;
}

Tensor positionsOf(std::span<const Int> positions) {
    return constant(Array::fromIntegers({std::ssize(positions)}, DType::Int64, positions));
}

Shape spatial(const Shape& sizes) {
    expect(sizes.size() >= 3 && sizes.size() <= 5, "one to three spatial dimensions");
    return {sizes.begin() + 2, sizes.end()};
}

void expect(bool holds, const char* what) {
    if (!holds) {
        throw OpError(std::string("expected ") + what);
    }
}

} // namespace retrograde::exported::onnx
