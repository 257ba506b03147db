#include "core/analysis/training/checks.h"

#include <algorithm>

namespace retrograde::training {
namespace {

/// The first step on a line between two events.
EventId stepOnLine(const Trace& trace, StackId stack, EventId from, EventId until) {
    const Sources& sources = trace.sources();
    if (!stack) {
        return {};
    }
    const Frame& wanted = sources.frame(sources.userFrame(stack));
    const auto first = std::ranges::partition_point(trace.steps, [&](const Step& step) { return step.event < from; });
    for (auto step = first; step != trace.steps.end() && step->event <= until; ++step) {
        if (step->kind == StepKind::Node || !step->stack) {
            continue;
        }
        const Frame& frame = sources.frame(sources.userFrame(step->stack));
        if (frame.file == wanted.file && frame.span.line == wanted.span.line) {
            return step->event;
        }
    }
    return {};
}

InstructionId instructionAt(const Trace& trace, StepId id) {
    if (!id) {
        return {};
    }
    const Step& step = trace.steps[id];
    if (step.kind == StepKind::Op) {
        return trace.ops[OpId(step.subject)].instruction;
    }
    if (step.kind == StepKind::Action) {
        return trace.actions[ActionId(step.subject)].instruction;
    }
    return step.kind == StepKind::CallStart ? trace.calls[CallId(step.subject)].instruction : InstructionId();
}

} // namespace

Message Run::describe(std::span<const LeafId> leaves) const {
    std::vector<Message> described;
    for (const LeafId id : leaves) {
        const LedgerLeaf& leaf = ledger.leaves[id];
        if (leaf.name.empty()) {
            described.push_back(
                compose("a {} of shape {}", leaf.isParameter ? "parameter" : "leaf", shapeText(leaf.sizes)));
        } else {
            described.push_back(asCode(leaf.name));
        }
    }
    return listText(described);
}

Message Run::describe(OptimizerId optimizer) const {
    return optimizer ? asCode(ledger.optimizers[optimizer].name.str()) : "the update";
}

std::vector<std::string> Run::names(std::span<const LeafId> leaves) const {
    std::vector<std::string> found;
    for (const LeafId leaf : leaves) {
        found.push_back(ledger.leaves[leaf].name);
    }
    return found;
}

EventId Run::eventOf(const Moment& moment, EventId from) const {
    const auto& iterations = trace.iterations;
    const auto kept = std::ranges::find_if(
        iterations, [&](const IterationRecord& each) { return each.number >= moment.row->number; });
    if (kept == iterations.end() || !moment.row->isInLoop) {
        return stepOnLine(trace, moment.stack(), from, trace.lastEvent);
    }
    // Where the iteration was not kept, a story may have to reach into the one after its stand-in.
    const auto last = kept->number == moment.row->number ? kept : std::min(kept + 1, iterations.end() - 1);
    return stepOnLine(trace, moment.stack(), std::max(from, kept->first), last->last);
}

void LedgerStory::tell(Role role, Message label, const Moment& moment) {
    if (!moment) {
        return;
    }
    if (role == Role::Cause && moment.row->isInLoop) {
        finding.iteration = moment.row->number;
    }
    place(role, std::move(label), moment.stack(), run_.eventOf(moment, cursor_));
}

void LedgerStory::tell(Role role, Message label, StackId stack) {
    place(role, std::move(label), stack, stepOnLine(run_.trace, stack, cursor_, run_.trace.lastEvent));
}

void LedgerStory::place(Role role, Message label, StackId stack, EventId event) {
    if (!stack) {
        return;
    }
    cursor_ = event ? event : cursor_;
    if (role != Role::Cause) {
        add(role, std::move(label), stack, cursor_);
        return;
    }
    finding.step = run_.trace.stepOf(cursor_);
    blame(std::move(label), stack, cursor_, event ? instructionAt(run_.trace, finding.step) : InstructionId());
}

void LedgerStory::concerns(std::span<const LeafId> leaves) {
    const Trace& trace = run_.trace;
    if (leaves.empty() || run_.ledger.leaves[leaves.front()].name.empty()) {
        return;
    }
    const Symbol name(run_.ledger.leaves[leaves.front()].name);
    const auto found = std::ranges::find_if(trace.nodes, [&](const NodeRecord& node) {
        return node.kind == NodeKind::AccumulateGrad && node.tensor && trace.tensors[node.tensor].name == name;
    });
    finding.tensor = found == trace.nodes.end() ? TensorId() : found->tensor;
}

void LedgerStory::recurs(const Moment& first, std::int64_t count, std::int64_t total, std::string_view noun) {
    const std::string all = counted(static_cast<std::size_t>(std::max(count, total)), noun);
    if (first.row->isInLoop) {
        finding.iteration = first.row->number;
        note("it happens in {} of {}, first in iteration {}", count, all, first.row->number);
    } else {
        note("it happens in {} of {}", count, all);
    }
}

Finding LedgerStory::finishAs(Severity severity, Evidence evidence) {
    Finding finished = finish(std::move(evidence));
    finished.severity = severity;
    return finished;
}

} // namespace retrograde::training
