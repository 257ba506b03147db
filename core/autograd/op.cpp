#include "core/autograd/op.h"

#include <algorithm>

namespace retrograde {
namespace {

std::vector<std::size_t> positionsOf(const Schema& schema, std::initializer_list<std::string_view> names) {
    std::vector<std::size_t> positions;
    for (const std::string_view name : names) {
        positions.push_back(schema.indexOf(name));
    }
    return positions;
}

} // namespace

Array OpCall::output(const Layout& layout) {
    return *outputs.emplace_back(hasValues_ ? Array::empty(layout) : Array::shapeOnly(layout));
}

void OpCall::setOutput(Array result) {
    outputs.emplace_back(std::move(result));
}

OpBuilder::OpBuilder(Registry& registry, std::string_view schema) : registry_(registry) {
    op_.schema = Schema::parse(schema);
}

OpBuilder::~OpBuilder() {
    if (takesComplex_) {
        op_.complexForward = op_.forward;
    }
    std::sort(op_.slots.begin(), op_.slots.end(), [](const SlotDef& a, const SlotDef& b) {
        return std::tie(a.isOutput, a.name.str()) < std::tie(b.isOutput, b.name.str());
    });
    if (!inPlaceTwin_.empty()) {
        OpDef twin = op_;
        twin.schema = Schema::parse(inPlaceTwin_.str() + op_.schema.text.substr(op_.schema.text.find('(')));
        twin.inPlace = true;
        twin.outOfPlace = op_.schema.overload;
        registry_.add(std::move(twin));
    }
    registry_.add(std::move(op_));
}

OpBuilder& OpBuilder::forward(std::function<void(OpCall&)> rule) {
    op_.forward = std::move(rule);
    return *this;
}

OpBuilder& OpBuilder::takesComplex() {
    takesComplex_ = true;
    return *this;
}

OpBuilder& OpBuilder::view(std::function<Layout(const Arguments&)> rule) {
    op_.view = [rule = std::move(rule)](const Arguments& arguments) { return ViewLayouts{rule(arguments)}; };
    return *this;
}

OpBuilder& OpBuilder::views(std::function<ViewLayouts(const Arguments&)> rule) {
    op_.view = std::move(rule);
    return returnsList();
}

OpBuilder& OpBuilder::composite(std::function<Tensor(const Arguments&)> rule) {
    return compositeAll([rule = std::move(rule)](const Arguments& arguments) { return Tensors{rule(arguments)}; });
}

OpBuilder& OpBuilder::compositeAll(std::function<Tensors(const Arguments&)> rule) {
    op_.composite = std::move(rule);
    return *this;
}

OpBuilder& OpBuilder::alsoInPlace(std::string_view overload) {
    inPlaceTwin_ = Symbol(overload);
    return *this;
}

OpBuilder& OpBuilder::writesSelf(std::string_view outOfPlace) {
    op_.inPlace = true;
    op_.outOfPlace = Symbol(outOfPlace);
    return *this;
}

OpBuilder& OpBuilder::returnsList() {
    op_.returnsList = true;
    return *this;
}

OpBuilder& OpBuilder::outputNames(std::vector<std::string> names) {
    op_.outputNames = std::move(names);
    return *this;
}

OpBuilder& OpBuilder::tag(std::uint32_t tags) {
    op_.facts.tags |= tags;
    return *this;
}

OpBuilder& OpBuilder::spelled(Spelling spelling) {
    op_.facts.spelling = spelling;
    return *this;
}

OpBuilder& OpBuilder::domain(Domain domain) {
    op_.facts.domain = domain;
    return *this;
}

OpBuilder& OpBuilder::hazard(Hazard hazard) {
    op_.facts.hazard = hazard;
    return *this;
}

OpBuilder& OpBuilder::heavy(Arithmetic arithmetic) {
    op_.facts.arithmetic = arithmetic;
    return tag(kHeavy);
}

OpBuilder& OpBuilder::facts(const OpFacts& facts) {
    const std::uint32_t earlier = op_.facts.tags;
    op_.facts = facts;
    return tag(earlier);
}

OpBuilder& OpBuilder::node(std::string_view name, std::initializer_list<std::string_view> differentiable) {
    op_.node = Symbol(name);
    op_.differentiable = positionsOf(op_.schema, differentiable);
    return *this;
}

OpBuilder& OpBuilder::differentiableOutputs(std::size_t count) {
    op_.differentiableOutputs = count;
    return *this;
}

OpBuilder& OpBuilder::saves(std::string_view argument, std::initializer_list<std::string_view> neededBy) {
    op_.slots.push_back({Symbol(argument), op_.schema.indexOf(argument), false, positionsOf(op_.schema, neededBy)});
    return *this;
}

OpBuilder& OpBuilder::savesOutput(std::string_view slot, std::size_t output) {
    op_.slots.push_back({Symbol(slot), output, true, {}});
    return *this;
}

OpBuilder& OpBuilder::derivative(std::function<void(NodeCall&)> rule) {
    op_.derivative = std::move(rule);
    return *this;
}

OpBuilder& OpBuilder::sample(std::function<Values(Sampler&)> make) {
    op_.samples.push_back(std::move(make));
    return *this;
}

void Registry::add(OpDef op) {
    const OpDef& added = ops_.emplace_back(std::move(op));
    if (!byOverload_.emplace(added.schema.overload.str(), &added).second) {
        throw std::logic_error(added.schema.overload.str() + " is defined twice");
    }
    byName_[added.schema.name].push_back(&added);
}

OpDef& Registry::amend(std::string_view overload) {
    const auto found = std::ranges::find(ops_, find(overload), [](const OpDef& op) { return &op; });
    if (found == ops_.end()) {
        throw std::logic_error(std::string(overload) + " is not defined");
    }
    return *found;
}

void Registry::describe(std::string_view name, const OpFacts& facts) {
    described_.emplace_back(name, facts);
}

const OpFacts& Registry::factsOf(std::string_view op) const {
    if (const OpDef* definition = find(op)) {
        return definition->facts;
    }
    const std::string_view name = op.substr(0, op.find('.'));
    for (const auto& [pattern, facts] : described_) {
        const bool isPrefix = pattern.ends_with('*');
        if (isPrefix ? name.starts_with(std::string_view(pattern).substr(0, pattern.size() - 1)) : name == pattern) {
            return facts;
        }
    }
    static const OpFacts none;
    const std::vector<const OpDef*>& overloads = overloadsOf(name);
    return overloads.empty() ? none : overloads.front()->facts;
}

const OpDef* Registry::find(std::string_view overload) const {
    const auto found = byOverload_.find(overload);
    return found == byOverload_.end() ? nullptr : found->second;
}

const std::vector<const OpDef*>& Registry::overloadsOf(std::string_view name) const {
    static const std::vector<const OpDef*> none;
    const auto found = byName_.find(name);
    return found == byName_.end() ? none : found->second;
}

} // namespace retrograde
