#pragma once

// An op is defined once, with its shape rule, kernel, saved slots and derivative side by side:
//
//     registry.op("mul.Tensor(Tensor self, Tensor other)")
//         .forward([](OpCall& op) { ... op.output(sizes, dtype) ... if (op.hasValues()) { ... } })
//         .alsoInPlace("mul_.Tensor")
//         .node("MulBackward0", {"self", "other"})
//         .saves("self", {"other"})
//         .saves("other", {"self"})
//         .derivative([](NodeCall& node) {
//             if (node.needs("self")) { node.give("self", call("mul.Tensor", {node.grad(), node.saved("other")})); }
//             ...
//         })
//         .tag(kPointwise)
//         .spelled(kMethod.withOperator("*"))
//         .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({3})}; });
//
// The runtime does the rest: versions, views, rebasing, slot checks, and fitting each gradient to the
// shape and type of its input.

#include "core/autograd/op_facts.h"
#include "core/autograd/schema.h"

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>

namespace retrograde {

struct Generator;
struct OpDef;
struct OpNode;
class Runtime;

/// An op's arguments by parameter name or position, with defaults filled in and `int[N]` at full length.
/// A Python number given for a Tensor parameter arrives as a wrapped number.
class Arguments {
public:
    Arguments(const Schema& schema, const Values& values) : schema_(schema), values_(values) {}

    const Value& operator[](std::string_view name) const { return values_[schema_.indexOf(name)]; }
    const Value& at(std::size_t position) const { return values_[position]; }
    const Values& values() const { return values_; }
    const Schema& schema() const { return schema_; }
    /// Undefined for None.
    const Tensor& tensor(std::string_view name) const { return (*this)[name].tensor(); }
    Array array(std::string_view name) const { return tensor(name).array(); }

private:
    const Schema& schema_;
    const Values& values_;
};

/// What a shape rule and kernel see. They check the arguments (throwing OpError), declare each output,
/// and then, if there are values, compute. An in-place op computes its result the same way, and the
/// runtime stores it in `self`.
class OpCall : public Arguments {
public:
    OpCall(const Schema& schema, const Values& values, bool hasValues, Generator& generator)
        : Arguments(schema, values), hasValues_(hasValues), generator_(generator) {}

    /// False if any input is a shape alone. An op whose output shape needs values then throws NeedsValues.
    bool hasValues() const { return hasValues_; }
    Generator& generator() const { return generator_; }

    /// Declares the next output and returns its uninitialised memory, if there are values.
    Array output(const Layout& layout);
    Array output(const Shape& sizes, DType dtype) { return output(Layout::contiguous(sizes, dtype)); }
    /// Declares the next output as an array that is already computed. It may share an input's buffer:
    /// the output still gets a storage of its own, and a write to either copies first.
    void setOutput(Array result);
    /// Declares the next output as None.
    void noOutput() { outputs.emplace_back(); }
    /// Stores new values in an argument without bumping its version, as batch norm does with its statistics.
    void overwrite(const Tensor& target, Array values) { overwrites.emplace_back(target, std::move(values)); }

    absl::InlinedVector<std::optional<Array>, 1> outputs;
    std::vector<std::pair<Tensor, Array>> overwrites;

private:
    bool hasValues_;
    Generator& generator_;
};

/// What a derivative sees. Tensors come only from its declared slots, so the inspector shows
/// exactly what backward uses. It is not called when no gradient arrives at all.
class NodeCall {
public:
    NodeCall(Runtime& runtime, const OpNode& node, const Tensors& gradients);

    /// The gradient of an output. With several outputs, some may be undefined.
    const Tensor& grad(std::size_t output = 0) const;
    /// The same, with zeros in the place of an undefined one.
    Tensor gradOrZeros(std::size_t output) const;
    std::size_t outputCount() const;
    const Layout& outputLayout(std::size_t output = 0) const;

    /// An argument that is not a tensor.
    const Value& operator[](std::string_view name) const;
    /// Whether a tensor argument was given, and its layout as the op saw it.
    bool has(std::string_view name) const;
    const Layout& layout(std::string_view name, std::size_t item = 0) const;
    const Shape& sizes(std::string_view name, std::size_t item = 0) const { return layout(name, item).sizes; }
    /// The length of a list argument.
    std::size_t count(std::string_view name) const;

    /// Undefined for an argument that was None. A saved Python number is a wrapped number.
    Tensor saved(std::string_view slot) const;
    std::vector<Tensor> savedList(std::string_view slot) const;

    bool needs(std::string_view input, std::size_t item = 0) const;
    /// A gradient may have a shape to which the input broadcasts, and any floating type.
    void give(std::string_view input, Tensor gradient) { give(input, 0, std::move(gradient)); }
    void give(std::string_view input, std::size_t item, Tensor gradient);

    Tensors takeResults() { return std::move(results_); }

private:
    struct Unpacked {
        Tensor tensor;
        Symbol slot;
        Id<struct UnpackTag> record;
    };

    std::size_t edgeOf(std::string_view input, std::size_t item) const;
    Tensor read(Symbol slot) const;

    Runtime& runtime_;
    const OpNode& node_;
    const Tensors& gradients_;
    absl::InlinedVector<Unpacked, 2> unpacked_;
    /// The arguments, with None in the place of tensors. Filled in on first use.
    mutable Values settings_;
    Tensors results_;
};

/// Makes the arguments of a sample call. Floating tensors are float64, with distinct values.
class Sampler {
public:
    virtual ~Sampler() = default;
    virtual Tensor tensor(const Shape& sizes, double low = -2, double high = 2) = 0;
    /// int64 values in [0, bound).
    virtual Tensor indices(const Shape& sizes, std::int64_t bound) = 0;
    virtual Tensor mask(const Shape& sizes) = 0;
};

struct SlotDef {
    Symbol name;
    /// The position of the argument, or of the output.
    std::size_t source = 0;
    bool isOutput = false;
    /// Saved only if one of these arguments needs a gradient; always if empty.
    std::vector<std::size_t> neededBy;
};

using ViewLayouts = absl::InlinedVector<Layout, 1>;

struct OpDef {
    Schema schema;
    // Exactly one of these three is set.
    std::function<void(OpCall&)> forward;
    std::function<ViewLayouts(const Arguments&)> view;
    std::function<Tensors(const Arguments&)> composite;
    /// Takes the place of `forward` where an argument is complex. Without it, such a call runs on shapes alone
    /// or is unsupported.
    std::function<void(OpCall&)> complexForward;
    /// Its derivative is written for real numbers, and holds for complex ones between two conjugations.
    bool isHolomorphic = false;

    bool inPlace = false;
    /// For an in-place op, the overload that gives the same result out of place, if one is declared.
    Symbol outOfPlace;
    /// Python gets a tuple even of one tensor (`split`, `unbind`).
    bool returnsList = false;
    /// The fields of the named tuple that Python gets, such as {"values", "indices"}.
    std::vector<std::string> outputNames;
    OpFacts facts;

    /// Empty if the op makes no node.
    Symbol node;
    /// The positions of the arguments that have edges, in edge order.
    std::vector<std::size_t> differentiable;
    /// How many leading outputs carry gradients, if they are floating; all by default.
    std::size_t differentiableOutputs = SIZE_MAX;
    /// How many of those carry none after all, as the pivots of `lu` do. The node does not count them.
    std::size_t skippedOutputs = 0;
    /// In PyTorch's order of unpacking: inputs by name, then outputs by name.
    std::vector<SlotDef> slots;
    /// Empty with a node: backward fails there as not differentiable.
    std::function<void(NodeCall&)> derivative;
    std::vector<std::function<Values(Sampler&)>> samples;

    bool has(OpTrait tag) const { return facts.has(tag); }
};

class Registry;

/// Adds the op to its registry as it goes out of scope, so the calls may come in any order.
class OpBuilder {
public:
    OpBuilder(Registry& registry, std::string_view schema);
    ~OpBuilder();
    OpBuilder(const OpBuilder&) = delete;
    OpBuilder& operator=(const OpBuilder&) = delete;

    OpBuilder& forward(std::function<void(OpCall&)> rule);
    /// The forward rule handles complex arguments too.
    OpBuilder& takesComplex();
    /// The results alias the first argument. With writesSelf, the op changes that tensor's own layout.
    OpBuilder& view(std::function<Layout(const Arguments&)> rule);
    /// Any number of views, returned as a list.
    OpBuilder& views(std::function<ViewLayouts(const Arguments&)> rule);
    /// Decomposes into other ops, and leaves no trace of its own.
    OpBuilder& composite(std::function<Tensor(const Arguments&)> rule);
    OpBuilder& compositeAll(std::function<Tensors(const Arguments&)> rule);

    /// Also defines an in-place twin with the same parameters, node and slots. A slot on `self` then
    /// saves a clone made before the write, as under PyTorch.
    OpBuilder& alsoInPlace(std::string_view overload);
    /// The op itself is in place, on its first argument.
    OpBuilder& writesSelf(std::string_view outOfPlace = {});
    OpBuilder& returnsList();
    OpBuilder& outputNames(std::vector<std::string> names);

    OpBuilder& tag(std::uint32_t tags);
    OpBuilder& spelled(Spelling spelling);
    OpBuilder& domain(Domain domain);
    OpBuilder& hazard(Hazard hazard);
    /// Tags the op as heavy, and says how its arithmetic is counted.
    OpBuilder& heavy(Arithmetic arithmetic);
    /// Sets all facts at once, for ops that are defined from a table.
    OpBuilder& facts(const OpFacts& facts);

    OpBuilder& node(std::string_view name, std::initializer_list<std::string_view> differentiable);
    OpBuilder& differentiableOutputs(std::size_t count);
    /// Saves a tensor argument or list, always or only when one of `neededBy` needs a gradient.
    OpBuilder& saves(std::string_view argument, std::initializer_list<std::string_view> neededBy = {});
    OpBuilder& savesOutput(std::string_view slot = "result", std::size_t output = 0);
    OpBuilder& derivative(std::function<void(NodeCall&)> rule);
    /// Arguments on which the op is smooth; the tests check the derivative there.
    OpBuilder& sample(std::function<Values(Sampler&)> make);

private:
    Registry& registry_;
    OpDef op_;
    Symbol inPlaceTwin_;
    bool takesComplex_ = false;
};

class Registry {
public:
    OpBuilder op(std::string_view schema) { return {*this, schema}; }
    void add(OpDef op);
    /// For adding to a definition. The overload must exist.
    OpDef& amend(std::string_view overload);
    /// Declares what is known of an op that the engine lacks, by its name without an overload. A name that ends in
    /// `*` stands for all that begin so.
    void describe(std::string_view name, const OpFacts& facts);

    /// By overload name ("add.Tensor", "relu"); null if the engine lacks it.
    const OpDef* find(std::string_view overload) const;
    /// Every overload of "add", in the order of definition.
    const std::vector<const OpDef*>& overloadsOf(std::string_view name) const;
    /// By overload or by name alone. An overload that the engine lacks has the facts that were described for its
    /// name, or else those of the name's first overload, or else none.
    const OpFacts& factsOf(std::string_view op) const;
    const std::deque<OpDef>& all() const { return ops_; }

private:
    std::deque<OpDef> ops_;
    absl::flat_hash_map<std::string_view, const OpDef*> byOverload_;
    absl::flat_hash_map<std::string_view, std::vector<const OpDef*>> byName_;
    std::vector<std::pair<std::string, OpFacts>> described_;
};

} // namespace retrograde
