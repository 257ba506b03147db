// How each ONNX op is written in the engine's ops.
#pragma once

#include "core/load/exported/onnx/onnx_file.h"
#include "core/ops/support/functional.h"

namespace retrograde::exported::onnx {

using Int = std::int64_t;
using ops::aten;
using ops::atenAll;
using ops::kNone;
using ops::paddedAlong;

/// One node with its inputs. The readers throw OpError for what is missing or of the wrong kind.
class Call {
public:
    Call(const Node& node, Int opset) : node(node), opset(opset) {}
    virtual ~Call() = default;

    bool has(std::size_t input) const { return input < node.inputs.size() && !node.inputs[input].empty(); }
    virtual Tensor operator[](std::size_t input) const = 0;
    /// An input that is a setting, such as a shape. A constant has its values even in a run on shapes alone.
    virtual Array values(std::size_t input) const = 0;

    Tensor optional(std::size_t input) const { return has(input) ? (*this)[input] : Tensor(); }
    std::vector<Tensor> all() const;
    Shape integers(std::size_t input) const;
    /// The one element of an input, or `otherwise` if the input is left out.
    Value number(std::size_t input, const Value& otherwise = {}) const;
    /// Integers that are an input in newer opsets, and the attribute `name` in older ones. None if they are left out.
    Value integers(std::size_t input, std::string_view name) const;
    Value attribute(std::string_view name, const Value& otherwise = {}) const;
    /// The position of a text attribute among its `options`.
    Int choice(std::string_view name, std::initializer_list<std::string_view> options, const char* otherwise) const;
    /// The attribute "axis", wrapped for the first input.
    Int axis(Int otherwise) const;

    const Node& node;
    Int opset;
};

using Op = const Call&;

struct Lowering {
    std::function<Tensors(Op)> run;
    /// Inputs from this position on are settings or statistics, so an initializer there is no parameter.
    std::size_t firstSetting = SIZE_MAX;
};

class Lowerings {
public:
    /// `rule` returns a Tensor or Tensors.
    template <class Rule>
    void add(std::string_view op, Rule rule, std::size_t firstSetting = SIZE_MAX) {
        table_[op] = {[rule](Op call) { return Tensors{rule(call)}; }, firstSetting};
    }
    /// Null if the op is not supported.
    static const Lowering* find(std::string_view op);

private:
    std::unordered_map<std::string_view, Lowering> table_;
};

void addMathOps(Lowerings& table);
void addShapeOps(Lowerings& table);
void addIndexingOps(Lowerings& table);
void addReductions(Lowerings& table);
void addLayerOps(Lowerings& table);
void addWindowOps(Lowerings& table);
void addResize(Lowerings& table);
void addRecurrentOps(Lowerings& table);
void addAttentionOps(Lowerings& table);

/// Positions that are known without the model's values.
Tensor positionsOf(std::span<const Int> positions);
/// The sizes, or the axes, after those of the batch and the channels.
Shape spatial(const Shape& sizes);

/// Throws OpError unless the file is valid in this respect.
void expect(bool holds, const char* what);

} // namespace retrograde::exported::onnx
