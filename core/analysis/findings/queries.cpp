#include "core/analysis/findings/queries.h"

#include "core/ops/ops.h"

#include <algorithm>
#include <unordered_set>

namespace retrograde {
namespace {

constexpr std::int64_t kMostElementsToList = 1 << 16;

template <class Visit>
void forEachOffset(const Layout& layout, Visit visit) {
    for (std::int64_t element = 0, count = layout.numel(); element < count; ++element) {
        std::int64_t offset = layout.offset;
        std::int64_t rest = element;
        for (std::size_t dim = layout.sizes.size(); dim-- > 0;) {
            offset += rest % layout.sizes[dim] * layout.strides[dim];
            rest /= layout.sizes[dim];
        }
        visit(offset);
    }
}

/// Batch norm is handed its running statistics in training mode too, but only to update them.
bool isUpdatedStatistic(const Trace& trace, OpId op, std::size_t position) {
    const std::optional<RunningStatistics>& statistics = factsOf(trace.ops[op].name).statistics;
    if (!statistics || (position != statistics->mean && position != statistics->variance)) {
        return false;
    }
    const auto arguments = trace.argumentsOf(op);
    const std::optional<std::size_t> flag = statistics->training;
    return !flag || (*flag < arguments.size() && arguments[*flag] == Argument(true));
}

} // namespace

ActionId lastAction(const Trace& trace, Opcode opcode, TensorId tensor, EventId until) {
    const auto end = std::partition_point(trace.actions.begin(), trace.actions.end(),
                                          [&](const ActionRecord& action) { return action.event <= until; });
    for (auto index = end - trace.actions.begin(); index-- > 0;) {
        const ActionId id(index);
        const auto tensors = trace.tensorsOf(id);
        if (trace.actions[id].opcode == opcode &&
            (!tensor || std::find(tensors.begin(), tensors.end(), tensor) != tensors.end())) {
            return id;
        }
    }
    return {};
}

std::span<const WriteId> writesBetween(const Trace& trace, std::span<const WriteId> writes, EventId after,
                                       EventId until) {
    const auto firstAfter = [&](EventId event) {
        return std::partition_point(writes.begin(), writes.end(),
                                    [&](WriteId write) { return trace.writes[write].event <= event; });
    };
    return {firstAfter(after), firstAfter(std::max(after, until))};
}

std::span<const WriteId> bumpsSinceSave(const Trace& trace, SlotId slot, EventId until) {
    if (!slot) {
        return {};
    }
    return writesBetween(trace, trace.bumpsOf(trace.slots[slot].counter), trace.slots[slot].saved, until);
}

std::size_t firstOpFrom(const Trace& trace, EventId event) {
    return std::partition_point(trace.ops.begin(), trace.ops.end(),
                                [&](const OpRecord& op) { return op.start < event; }) -
           trace.ops.begin();
}

bool passesThrough(const Trace& trace, StackId stack, std::string_view pathEnd) {
    const Sources& sources = trace.sources();
    return std::ranges::any_of(sources.unwind(stack), [&](StackId at) {
        return sources.frame(at).file && sources.file(sources.frame(at).file).path().ends_with(pathEnd);
    });
}

StackId lineStack(const Sources& sources, FileId file, int line) {
    const Frame wanted{file, {line, -1, line, -1}};
    for (StackId stack(0); stack.index < sources.stackCount(); ++stack.index) {
        if (sources.frame(stack) == wanted) {
            return stack;
        }
    }
    return {};
}

InstructionId instructionOf(const Trace& trace, TensorId tensor) {
    const TensorRecord& record = trace.tensors[tensor];
    if (record.op) {
        return trace.ops[record.op].instruction;
    }
    const ActionId made =
        lastAction(trace, record.origin == Origin::Data ? Opcode::GetData : Opcode::Input, tensor, {});
    return made ? trace.actions[made].instruction : InstructionId();
}

InstructionId instructionOf(const Trace& trace, OpId op) {
    return op ? trace.ops[op].instruction : InstructionId();
}

OpId makerOf(const Trace& trace, NodeId node) {
    const NodeId wrapped = trace.nodes[node].wrapped;
    return trace.nodes[wrapped ? wrapped : node].op;
}

TensorId tensorArgument(const Trace& trace, OpId op, std::size_t position) {
    const auto arguments = trace.argumentsOf(op);
    return position < arguments.size() && arguments[position].isTensor() ? arguments[position].tensor() : TensorId();
}

bool isFreshParameter(const Trace& trace, TensorId tensor) {
    const TensorRecord& record = trace.tensors[tensor];
    const bool isLeaf = record.isParameter || (record.requiresGrad && !record.gradFn);
    return isLeaf && record.origin == Origin::Detach && !trace.tensors[record.source].requiresGrad &&
           trace.tensors[record.source].name.empty();
}

TensorId baseOf(const Trace& trace, TensorId tensor) {
    return trace.tensors[tensor].base ? trace.tensors[tensor].base : tensor;
}

CallId outermostCall(const Trace& trace, CallId call) {
    while (call && trace.calls[call].outer) {
        call = trace.runs[trace.calls[call].outer].call;
    }
    return call;
}

bool mayOverlap(const Layout& a, const Layout& b) {
    if (a.numel() == 0 || b.numel() == 0 || a.extent() <= b.offset || b.extent() <= a.offset) {
        return false;
    }
    if ((a.isDense() && b.isDense()) || std::max(a.numel(), b.numel()) > kMostElementsToList) {
        return true;
    }
    std::unordered_set<std::int64_t> offsets;
    forEachOffset(a, [&](std::int64_t offset) { offsets.insert(offset); });
    bool shared = false;
    forEachOffset(b, [&](std::int64_t offset) { shared = shared || offsets.contains(offset); });
    return shared;
}

std::vector<bool> nodesLeadingTo(const Trace& trace, CallId call, NodeId target) {
    const std::vector<PlannedNode>& plan = trace.calls[call].plan;
    std::vector<std::vector<std::size_t>> senders(plan.size());
    for (std::size_t from = 0; from < plan.size(); ++from) {
        for (const EdgeRecord& edge : trace.edgesOf(plan[from].node)) {
            if (const PlannedNode* to = edge.node ? trace.planned(call, edge.node) : nullptr) {
                senders[to - plan.data()].push_back(from);
            }
        }
    }
    std::vector<bool> leads(plan.size());
    std::vector<std::size_t> pending;
    if (const PlannedNode* start = trace.planned(call, target)) {
        pending.push_back(start - plan.data());
    }
    while (!pending.empty()) {
        const std::size_t at = pending.back();
        pending.pop_back();
        if (!leads[at]) {
            leads[at] = true;
            pending.insert(pending.end(), senders[at].begin(), senders[at].end());
        }
    }
    return leads;
}

bool readsValuesOf(const Trace& trace, OpId op, std::size_t position) {
    if (position != 0) {
        return !isUpdatedStatistic(trace, op, position);
    }
    return factsOf(trace.ops[op].name).readsSelf();
}

} // namespace retrograde
