#include "core/analysis/errors/second_pass.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

TensorId tensorBetween(const Trace& trace, NodeId newer, NodeId older) {
    TensorId found = trace.nodes[older].tensor;
    if (const OpId op = newer ? trace.nodes[newer].op : OpId()) {
        forEachInput(trace, op, [&](std::size_t, TensorId input) {
            if (trace.tensors[input].gradFn == older) {
                found = input;
            }
        });
    }
    return found;
}

/// The first edge from a new node to an old one that leads on to the failure.
template <class IsOld>
Bridge firstEdgeIntoOld(const Trace& trace, CallId call, const std::vector<bool>& leadsToFailure, IsOld isOld) {
    const std::vector<PlannedNode>& plan = trace.calls[call].plan;
    for (const PlannedNode& planned : plan) {
        if (isOld(planned.node)) {
            continue;
        }
        for (const EdgeRecord& edge : trace.edgesOf(planned.node)) {
            const PlannedNode* target = edge.node ? trace.planned(call, edge.node) : nullptr;
            if (target != nullptr && leadsToFailure[target - plan.data()] && isOld(edge.node)) {
                return {planned.node, edge.node, tensorBetween(trace, planned.node, edge.node)};
            }
        }
    }
    return {};
}

std::vector<std::pair<FileId, int>> userLines(const Sources& sources, StackId stack) {
    std::vector<std::pair<FileId, int>> lines;
    for (const StackId at : sources.unwind(stack)) {
        const Frame& frame = sources.frame(at);
        if (frame.file && sources.file(frame.file).isUser()) {
            lines.emplace_back(frame.file, frame.span.line);
        }
    }
    return lines;
}

} // namespace

CallId earlierPass(const Trace& trace, const Failure& failure) {
    if (!failure.node) {
        return {};
    }
    CallId found;
    for (const RunId run : trace.runsOf(failure.node)) {
        if (run < failure.run && trace.runs[run].end) {
            found = trace.runs[run].call;
        }
    }
    return found;
}

Bridge findBridge(const Trace& trace, const Failure& failure, CallId earlier) {
    if (!failure.run) {
        return {};
    }
    const CallId call = trace.runs[failure.run].call;
    const std::vector<bool> leads = nodesLeadingTo(trace, call, failure.node);
    const auto isFromBefore = [&](NodeId node) { return trace.nodes[node].born < trace.calls[earlier].start; };
    if (const Bridge bridge = firstEdgeIntoOld(trace, call, leads, isFromBefore); bridge.older) {
        return bridge;
    }
    // Both graphs were built before the first call, as when several losses share a trunk.
    const auto isShared = [&](NodeId node) { return trace.planned(earlier, node) != nullptr; };
    if (const Bridge bridge = firstEdgeIntoOld(trace, call, leads, isShared); bridge.older) {
        return bridge;
    }
    const CallRecord& record = trace.calls[call];
    for (std::size_t i = 0; i < std::min(record.rootEdges.size(), record.roots.size()); ++i) {
        const PlannedNode* root = trace.planned(call, record.rootEdges[i].node);
        if (root != nullptr && leads[root - record.plan.data()]) {
            return {{}, root->node, record.roots[i]};
        }
    }
    return {};
}

bool isRepeatedCall(const Trace& trace, CallId a, CallId b) {
    if (!a || !b || a == b) {
        return false;
    }
    const StackId first = trace.calls[a].stack;
    const StackId second = trace.calls[b].stack;
    if (first == second) {
        return true;
    }
    // L-BFGS calls its closure from several of its own lines.
    const bool isSameCall = locate(trace, first).span == locate(trace, second).span && onSameLine(trace, first, second);
    return isSameCall && userLines(trace.sources(), first) == userLines(trace.sources(), second);
}

void addCarry(const Trace& trace, const Bridge& bridge, Story& story) {
    const NodeRecord& newer = trace.nodes[bridge.newer];
    const bool isNamed = !tensorName(trace, namedAlias(trace, bridge.tensor)).empty();
    story.add(Role::Context,
              compose("the next iteration uses {}, which still has the old graph",
                      isNamed ? describeTensor(trace, bridge.tensor) : "a tensor from before"),
              newer.stack, newer.born, bridge.newer, bridge.tensor);
}

} // namespace retrograde::stories
