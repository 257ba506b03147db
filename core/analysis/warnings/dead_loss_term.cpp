// A term that is added to the loss, depends on the parameters, and is a constant to backward.

#include "core/analysis/findings/cut_steps.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/value_flow.h"
#include "core/analysis/warnings/warnings.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace retrograde {
namespace {

/// A loss is a few terms; more ops than this are a model of scalars.
constexpr std::size_t kMostOps = 64;
/// Each line of the user's that calls backward is examined in its first few calls.
constexpr int kCallsOfALine = 3;

struct Term {
    /// The op that adds it.
    OpId sum;
    /// A tensor with no graph, or the one whose value was read and then added as a Python number.
    TensorId tensor;
    bool isRead = false;
};

class TermFinder {
public:
    explicit TermFinder(const Trace& trace) : trace_(trace) {
        for (const ActionRecord& action : trace.actions) {
            const auto tensors = trace.tensorsOf(trace.actions.idOf(action));
            if (action.opcode == Opcode::UseValue && tensors.size() == 2 && tensors[0]) {
                readInto_.emplace(tensors[1], Use{tensors[0], action.stack});
            }
        }
    }

    /// Goes back from a root through the ops that only add and weight scalars.
    std::vector<Term> constantTermsOf(TensorId root, EventId event) const {
        std::vector<Term> terms;
        std::vector<OpId> pending{makerAt(root, event)};
        for (std::size_t next = 0; next < std::min(pending.size(), kMostOps); ++next) {
            const OpId op = pending[next];
            if (!op || !isLinearInScalars(op)) {
                continue;
            }
            const bool adds = factsOf(trace_.ops[op].name).has(kAdditive) || isJoin(op);
            forEachInput(trace_, op, [&](std::size_t, TensorId input) {
                const OpId maker = makerAt(input, trace_.ops[op].start);
                if (maker && trace_.ops[maker].node) {
                    pending.push_back(maker);
                } else if (adds && trace_.tensors[input].origin != Origin::Number && !trace_.tensors[input].gradFn) {
                    terms.push_back({op, input});
                }
            });
            const auto [first, last] = readInto_.equal_range(trace_.outputsOf(op).front());
            for (auto read = first; adds && read != last; ++read) {
                if (read->second.stack == trace_.ops[op].stack) {
                    terms.push_back({op, read->second.source, true});
                }
            }
        }
        return terms;
    }

private:
    struct Use {
        TensorId source;
        StackId stack;
    };

    /// The op that gave a tensor the value that it has at an event, as `loss += term` does.
    OpId makerAt(TensorId tensor, EventId event) const {
        const TensorRecord& record = trace_.tensors[tensor];
        const auto writes = writesBetween(trace_, trace_.bumpsOf(record.counter), record.born, event);
        return writes.empty() ? record.op : trace_.writes[writes.back()].op;
    }

    /// As `stack` of several losses is.
    bool isJoin(OpId op) const {
        const auto arguments = trace_.argumentsOf(op);
        return !arguments.empty() && arguments.front().isTensorList() &&
               std::ranges::all_of(arguments.front().tensors(),
                                   [&](TensorId item) { return item && trace_.layoutOf(item).numel() == 1; });
    }

    /// A linear op's derivative needs no tensor that has a graph.
    bool isLinearInScalars(OpId op) const {
        const NodeId node = trace_.ops[op].node;
        if (!node || trace_.outputsOf(op).empty() || !trace_.outputsOf(op).front()) {
            return false;
        }
        const bool savesGraph = std::ranges::any_of(trace_.slotsOf(node), [&](SlotId slot) {
            return trace_.slots[slot].tensor && trace_.tensors[trace_.slots[slot].tensor].requiresGrad;
        });
        return !savesGraph && (trace_.layoutOf(trace_.outputsOf(op).front()).numel() == 1 || isJoin(op));
    }

    const Trace& trace_;
    std::unordered_multimap<TensorId, Use> readInto_;
};

/// `detach` and `no_grad` say that no gradient is wanted. These cuts come about by themselves.
bool isAccidental(const Cut& cut) {
    return cut.kind == CutKind::NoCreateGraph || cut.kind == CutKind::Discrete || cut.kind == CutKind::Read ||
           cut.kind == CutKind::Copied;
}

/// Of several reads of one tensor, it is not the one that is printed.
ActionId readThatIsUsed(const Trace& trace, TensorId tensor, EventId until) {
    const ActionId last = lastAction(trace, Opcode::ReadValue, tensor, until);
    for (ActionId id = last; id;
         id = lastAction(trace, Opcode::ReadValue, tensor, EventId(trace.actions[id].event.index - 1))) {
        const Location place = locate(trace, trace.actions[id].stack);
        if (!place || !isForDisplay(trace.sources().file(place.file), place.span.line)) {
            return id;
        }
    }
    return last;
}

Cut cutOf(const Trace& trace, const ValueFlow& flow, const Term& term) {
    const EventId added = trace.ops[term.sum].start;
    if (term.isRead && trace.tensors[term.tensor].gradFn) {
        const ActionId id = readThatIsUsed(trace, term.tensor, added);
        if (!id) {
            return {};
        }
        const ActionRecord& read = trace.actions[id];
        return {CutKind::Read, term.tensor, read.name, read.stack, read.instruction, read.event};
    }
    const std::vector<Cut> cuts = flow.cutsBefore(term.tensor, added);
    return !cuts.empty() && std::ranges::all_of(cuts, isAccidental) ? cuts.front() : Cut();
}

Finding explain(const Trace& trace, const CallRecord& call, const Term& term, const Cut& cut) {
    const OpRecord& sum = trace.ops[term.sum];
    Story story(trace);
    story.say("a term that is added to the loss at {} trains nothing, because at {} {}",
              describePlace(trace, sum.stack), describePlace(trace, cut.stack), describeCut(trace, cut));
    blameCut(trace, cut, story);
    if (!onSameLine(trace, sum.stack, cut.stack)) {
        story.add(Role::Context, "added to the loss here, as a constant", sum.stack, sum.end, sum.node, term.tensor);
    }
    story.add(Role::Failed, "the gradients are the same as without the term", call.stack, call.start);
    const Array value = trace.valueAt(term.tensor, sum.start);
    const Array loss = trace.valueAt(call.roots.front(), call.start);
    if (!term.isRead && value.hasValues() && loss.hasValues() && value.numel() == 1 && loss.numel() == 1) {
        story.note("the term is {:.4g} in a loss of {:.4g}, so it shows in the log although it is never minimised",
                   value.at(0), loss.at(0));
    }
    story.finding.tensor = term.tensor;
    story.finding.step = trace.stepOf(cut.event);
    return story.finish(evidence::DeadLossTerm{cut});
}

} // namespace

std::vector<Finding> findDeadLossTerms(const Trace& trace) {
    const TermFinder finder(trace);
    // Most runs have no constant term, and the flow of values is costly.
    std::optional<ValueFlow> flow;
    std::unordered_map<StackId, int> examined;
    std::set<StackId> told;
    std::vector<Finding> findings;
    EventId previousBackward(0);
    for (const CallRecord& call : trace.calls) {
        if (call.outer || call.isGrad || !call.end || call.roots.size() != 1) {
            continue;
        }
        const EventId since = std::exchange(previousBackward, call.end);
        if (++examined[call.stack] > kCallsOfALine) {
            continue;
        }
        for (const Term& term : finder.constantTermsOf(call.roots.front(), call.start)) {
            if (!flow) {
                flow.emplace(trace);
            }
            // A value from before the last backward is a baseline or a running figure.
            const Cut cut = cutOf(trace, *flow, term);
            if (cut.kind != CutKind::None && cut.event > since &&
                (!trace.tensors[cut.tensor].gradFn || trace.tensors[cut.tensor].born > since) &&
                told.insert(cut.stack).second) {
                findings.push_back(explain(trace, call, term, cut));
            }
        }
    }
    return findings;
}

} // namespace retrograde
