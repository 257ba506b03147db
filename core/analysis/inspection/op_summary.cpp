#include "core/analysis/inspection/op_summary.h"

#include "core/analysis/findings/queries.h"
#include "core/ops/ops.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace retrograde {
namespace {

/// Empty for tensors and None.
std::string valueText(const Argument& value) {
    if (value.is<bool>()) {
        return value.boolean() ? "True" : "False";
    }
    if (value.is<std::int64_t>()) {
        return std::to_string(value.integer());
    }
    if (value.is<double>()) {
        return fmt::format("{:g}", value.real());
    }
    if (value.is<DType>()) {
        return std::string(dtypeName(value.dtype()));
    }
    if (value.is<Argument::Integers>()) {
        return fmt::format("[{}]", fmt::join(value.integers(), ", "));
    }
    if (value.is<Argument::Reals>()) {
        return fmt::format("[{:g}]", fmt::join(value.reals(), ", "));
    }
    return value.is<std::string>() ? value.string() : std::string();
}

} // namespace

OpFamily familyOf(const Trace& trace, OpId op) {
    const OpRecord& record = trace.ops[op];
    const OpFacts& facts = factsOf(record.name);
    const auto outputs = trace.outputsOf(op);
    const bool givesView =
        !record.inPlace && !outputs.empty() && outputs[0] && trace.tensors[outputs[0]].origin == Origin::View;
    const TensorId operand = tensorArgument(trace, op, 0);
    const bool packsView = record.name == "clone" && operand && trace.tensors[operand].origin == Origin::View &&
                           trace.argumentsOf(op).back().is<std::string>();
    if (givesView || packsView || facts.has(kUntrackedView)) {
        return OpFamily::View;
    }
    if (facts.has(kHeavy)) {
        return OpFamily::Product;
    }
    if (facts.has(kReduction) || facts.has(kSoftmax) || record.name.str().find("_norm") != std::string::npos) {
        return OpFamily::Reduction;
    }
    return facts.has(kPointwise) ? OpFamily::Pointwise : OpFamily::Other;
}

std::vector<std::string> attributesOf(const Trace& trace, OpId op) {
    const OpDef* definition = builtinOps().find(trace.ops[op].name.str());
    const auto arguments = trace.argumentsOf(op);
    const bool hasNames = definition != nullptr && definition->schema.parameters.size() == arguments.size();
    std::vector<std::string> attributes;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (const std::string value = valueText(arguments[i]); !value.empty()) {
            attributes.push_back(hasNames ? definition->schema.parameters[i].name + "=" + value : value);
        }
    }
    return attributes;
}

} // namespace retrograde
