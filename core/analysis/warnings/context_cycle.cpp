// A Function that keeps its own result on `ctx` closes a cycle: result, node, `ctx`, result. When the garbage collector
// breaks it is chance, so this reads the source, and not the deaths that one run happened to have.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <map>

namespace retrograde {
namespace {

/// The line of forward that stores a result on `ctx`.
StackId storeOf(const Trace& trace, const FunctionRecord& function, TensorId result) {
    const TensorRecord& record = trace.tensors[result];
    const Location made = locate(trace, record.stack);
    if (!made || !record.gradFn || record.born < function.start || onSameLine(trace, record.stack, function.stack)) {
        return {};
    }
    const int line = findAttributeStore(trace.sources().file(made.file), made.span);
    return line > 0 ? lineStack(trace.sources(), made.file, line) : StackId();
}

Finding explain(const Trace& trace, const FunctionRecord& function, TensorId result, StackId store) {
    const TensorRecord& record = trace.tensors[result];
    Story story(trace);
    story.say("`{}` keeps its own result on `ctx` at {}, so each graph that it is part of stays alive",
              function.name.str(), describePlace(trace, store));
    story.addBirth(Role::Made, "the result is made here", result);
    story.blame("kept here, by the node that is its own `grad_fn`", store, record.born, function.instruction, result);
    story.add(Role::Context, "applied here, in every iteration", function.stack, function.end, function.node, result);
    story.note(
        "the result holds its node, and the node holds the result. Counting references frees neither, so every call "
        "leaves {} and the graph behind it to the garbage collector",
        bytesText(trace.storages[record.storage].bytes));
    story.finding.node = function.node;
    story.finding.tensor = result;
    story.finding.step = trace.stepOf(record.born);
    return story.finish(evidence::GraphLeak{.isOnContext = true});
}

} // namespace

std::vector<Finding> findContextCycles(const Trace& trace) {
    // One call leaks too, but only a loop makes that a fault.
    std::map<StackId, std::vector<const FunctionRecord*>> calls;
    std::vector<Finding> findings;
    for (const FunctionRecord& function : trace.functions) {
        if (function.node && !trace.runsOf(function.node).empty()) {
            calls[function.stack].push_back(&function);
        }
    }
    for (const auto& [stack, ofLine] : calls) {
        if (ofLine.size() < 2) {
            continue;
        }
        const FunctionRecord& function = *ofLine.front();
        for (const TensorId result : function.outputs) {
            if (const StackId store = result ? storeOf(trace, function, result) : StackId()) {
                findings.push_back(explain(trace, function, result, store));
            }
        }
    }
    return findings;
}

} // namespace retrograde
