#include "core/analysis/fixes/effects.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace retrograde::fixes {
namespace {

std::vector<const CallRecord*> outermostCalls(const Trace& trace) {
    std::vector<const CallRecord*> calls;
    for (const CallRecord& call : trace.calls) {
        if (!call.outer) {
            calls.push_back(&call);
        }
    }
    return calls;
}

bool differ(const Array& a, const Array& b) {
    if (!a.hasValues() || !b.hasValues() || a.sizes != b.sizes) {
        return false;
    }
    const auto [left, right] = pairedDoubles(a, b);
    // A value that was not finite is part of the fault, and is free to change.
    const auto close = [](double x, double y) {
        return !std::isfinite(x) || std::abs(x - y) <= 1e-5 + 1e-4 * std::abs(x);
    };
    return !std::equal(left.begin(), left.end(), right.begin(), close);
}

/// By the leaf's name, or else by its rank among the nameless.
std::map<std::string, Array> lastGradients(const Trace& trace) {
    std::map<TensorId, Array> byLeaf;
    for (const RunRecord& run : trace.runs) {
        if (run.accumulated && run.end) {
            byLeaf[trace.nodes[run.node].tensor] = trace.valueAt(run.accumulated, run.end);
        }
    }
    std::map<std::string, Array> byName;
    std::size_t nameless = 0;
    for (auto& [leaf, gradient] : byLeaf) {
        const Symbol name = trace.tensors[leaf].name;
        byName[name.empty() ? std::to_string(nameless++) : name.str()] = std::move(gradient);
    }
    return byName;
}

} // namespace

bool keepsBackwardCalls(const Trace& original, const Trace& edited) {
    return outermostCalls(edited).size() >= outermostCalls(original).size();
}

std::optional<ChangedValue> changedForwardValue(const Trace& original, EventId from, const Trace& edited) {
    const auto before = outermostCalls(original);
    const auto after = outermostCalls(edited);
    const std::size_t index =
        std::find_if(before.begin(), before.end(), [&](const CallRecord* call) { return call->end >= from; }) -
        before.begin();
    const bool hasCall = index < std::min(before.size(), after.size());
    if (!hasCall && (original.fatalFailure() || edited.fatalFailure())) {
        return {};
    }
    const EventId then = hasCall ? before[index]->start : original.lastEvent;
    const EventId now = hasCall ? after[index]->start : edited.lastEvent;
    for (std::size_t i = 0; hasCall && i < std::min(before[index]->roots.size(), after[index]->roots.size()); ++i) {
        if (differ(original.valueAt(before[index]->roots[i], then), edited.valueAt(after[index]->roots[i], now))) {
            return ChangedValue{.isLoss = true};
        }
    }
    // An edited program has no variables, only registers, and a copy that stands for one has no name.
    std::map<std::string, TensorId> variables;
    for (const NamedTensor& variable : edited.variables) {
        if (original.inputKind == InputKind::ModelFile && edited.tensors[variable.tensor].born <= now) {
            variables[variable.name] = variable.tensor;
        }
    }
    for (const NamedTensor& variable : original.variables) {
        const auto found = variables.find(variable.name);
        // A loop's variable ends on another slice in a run that gets further.
        const bool isComparable = found != variables.end() && original.tensors[variable.tensor].born <= then &&
                                  original.layoutOf(variable.tensor).offset == edited.layoutOf(found->second).offset;
        if (isComparable && differ(original.valueAt(variable.tensor, then), edited.valueAt(found->second, now))) {
            return ChangedValue{.name = variable.name};
        }
    }
    return {};
}

std::optional<double> gradientDistance(const Trace& reference, const Trace& other) {
    const auto theirs = lastGradients(other);
    double distance = 0;
    double size = 0;
    for (const auto& [name, gradient] : lastGradients(reference)) {
        const auto found = theirs.find(name);
        const Array rival = found != theirs.end() ? found->second : Array::zeros(gradient.sizes, gradient.dtype);
        if (!gradient.hasValues() || !rival.hasValues() || rival.sizes != gradient.sizes) {
            return std::nullopt;
        }
        const auto [left, right] = pairedDoubles(gradient, rival);
        for (std::size_t i = 0; i < left.size(); ++i) {
            distance += (left[i] - right[i]) * (left[i] - right[i]);
            size += left[i] * left[i];
        }
    }
    return size > 0 && std::isfinite(distance) ? std::optional(std::sqrt(distance / size)) : std::nullopt;
}

} // namespace retrograde::fixes
