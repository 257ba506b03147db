#include "core/load/exported/onnx/lowering.h"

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

Int Call::axis(Int otherwise) const {
    return wrapDim(attribute("axis", otherwise).integer(), (*this)[0].dim());
}

const Lowering* Lowerings::find(std::string_view op) {
    static const Lowerings all = [] {
        Lowerings table;
        addMathOps(table);
        addShapeOps(table);
        addLayerOps(table);
        return table;
    }();
    const auto found = all.table_.find(op);
    return found == all.table_.end() ? nullptr : &found->second;
}

void expect(bool holds, const char* what) {
    if (!holds) {
        throw OpError(std::string("expected ") + what);
    }
}

} // namespace retrograde::exported::onnx
