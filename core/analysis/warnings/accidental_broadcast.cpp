// [N, 1] and [N] broadcast to a table of all pairs. Ranking losses, kernels and quantile regression mean that. It is an
// accident if nothing in the statement asks for it, and the table is only measured and averaged as errors are.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <unordered_map>

namespace retrograde {
namespace {

struct Meeting {
    OpId op;
    TensorId column;
    TensorId row;
};

/// What the user passed, where a loss function expands its arguments itself.
TensorId asPassed(const Trace& trace, OpId op, TensorId operand) {
    const TensorRecord& record = trace.tensors[operand];
    const bool isExpandedInside =
        record.origin == Origin::View && record.stack && trace.layoutOf(operand).hasInternalOverlap() &&
        trace.sources().userFrame(record.stack) == trace.sources().userFrame(trace.ops[op].stack);
    return isExpandedInside ? record.source : operand;
}

/// As in `a[:, None] - b`.
bool isShapedOnPurpose(const Trace& trace, OpId op, TensorId column) {
    const OpId maker = trace.tensors[column].op;
    return maker && trace.tensors[column].origin == Origin::View &&
           trace.layoutOf(trace.tensors[column].source).dim() == 1 &&
           onSameLine(trace, trace.ops[maker].stack, trace.ops[op].stack);
}

std::optional<Meeting> meetingAt(const Trace& trace, OpId id) {
    const OpFacts& facts = factsOf(trace.ops[id].name);
    const TensorId left = tensorArgument(trace, id, 0);
    const TensorId right = tensorArgument(trace, id, 1);
    if (!left || !right || !(facts.has(kAdditive) || facts.has(kScales) || facts.has(kElementwiseLoss))) {
        return std::nullopt;
    }
    Meeting meeting{id, asPassed(trace, id, left), asPassed(trace, id, right)};
    if (trace.layoutOf(meeting.column).dim() == 1) {
        std::swap(meeting.column, meeting.row);
    }
    const Shape& row = trace.layoutOf(meeting.row).sizes;
    if (row.size() != 1 || row[0] < 2 || trace.layoutOf(meeting.column).sizes != Shape{row[0], 1}) {
        return std::nullopt;
    }
    if (!facts.has(kElementwiseLoss) && isShapedOnPurpose(trace, id, meeting.column)) {
        return std::nullopt;
    }
    return meeting;
}

class BroadcastFinder {
public:
    explicit BroadcastFinder(const Trace& trace) : trace_(trace) {}

    /// Each meeting whose table is reduced to one number that backward goes through.
    std::vector<std::pair<Meeting, OpId>> find() {
        for (const OpRecord& op : trace_.ops) {
            if (op.phase == Phase::Program && !op.run && !trace_.outputsOf(trace_.ops.idOf(op)).empty()) {
                follow(trace_.ops.idOf(op));
            }
        }
        return std::move(found_);
    }

private:
    void follow(OpId id) {
        const TensorId result = trace_.outputsOf(id).front();
        // Only a table or its reduction is of interest, which spares most ops the look-up of their facts.
        if (!result || (trace_.layoutOf(result).dim() != 2 && trace_.layoutOf(result).numel() != 1)) {
            return;
        }
        std::optional<Meeting> meeting = inheritedBy(id);
        if (!meeting) {
            meeting = meetingAt(trace_, id);
        }
        if (!meeting) {
            return;
        }
        const NodeId node = trace_.ops[id].node;
        if (trace_.layoutOf(result).numel() > 1) {
            tables_[result] = *meeting;
        } else if (node && !trace_.runsOf(node).empty()) {
            found_.emplace_back(*meeting, id);
        }
    }

    /// The meeting behind an op's operand, if the op treats that table as one would treat errors.
    std::optional<Meeting> inheritedBy(OpId id) const {
        if (tables_.empty()) {
            return std::nullopt;
        }
        const OpFacts& facts = factsOf(trace_.ops[id].name);
        const bool compares = facts.has(kAdditive) || facts.has(kElementwiseLoss);
        const bool isFullReduction = facts.has(kReduction) &&
                                     trace_.layoutOf(trace_.outputsOf(id).front()).numel() == 1 &&
                                     trace_.ops[id].node && trace_.slotsOf(trace_.ops[id].node).empty();
        if (!compares && !isFullReduction && !facts.has(kScales) && !facts.has(kMeasuresError)) {
            return std::nullopt;
        }
        std::optional<Meeting> meeting;
        bool weighsPairs = false;
        forEachInput(trace_, id, [&](std::size_t, TensorId input) {
            if (const auto table = tables_.find(input); table != tables_.end()) {
                meeting = meeting.value_or(table->second);
                return;
            }
            const Layout& other = trace_.layoutOf(asPassed(trace_, id, input));
            const bool isVector = other.dim() == 1 || (other.dim() == 2 && other.sizes[1] == 1);
            weighsPairs = weighsPairs || (other.numel() > 1 && !(compares && isVector));
        });
        return weighsPairs ? std::nullopt : meeting;
    }

    const Trace& trace_;
    std::unordered_map<TensorId, Meeting> tables_;
    std::vector<std::pair<Meeting, OpId>> found_;
};

Finding explain(const Trace& trace, const Meeting& meeting, OpId reduction) {
    const OpRecord& op = trace.ops[meeting.op];
    const std::int64_t count = trace.layoutOf(meeting.row).numel();
    Story story(trace);
    story.say(
        "at {} {} has shape [{}, 1] and {} has shape [{}], so every element of one meets every element of the other",
        describePlace(trace, op.stack), describeTensor(trace, meeting.column), count,
        describeTensor(trace, meeting.row), count);
    for (const TensorId operand : {meeting.column, meeting.row}) {
        if (!onSameLine(trace, trace.tensors[operand].stack, op.stack)) {
            story.addBirth(Role::Made, compose("made here, with shape {}", shapeText(trace.layoutOf(operand).sizes)),
                           operand);
        }
    }
    story.blame(compose("broadcast here to [{}, {}]", count, count), op.stack, op.end, op.instruction, meeting.column);
    if (reduction != meeting.op) {
        story.add(Role::Failed, "reduced to one number here, which hides the shape", trace.ops[reduction].stack,
                  trace.ops[reduction].end, trace.ops[reduction].node);
    }
    story.note(
        "only {} of the {} in the loss belong together, so each prediction is trained on the whole batch's average",
        count, counted(count * count, "pair"));
    story.finding.node = op.node;
    story.finding.tensor = meeting.column;
    story.finding.step = trace.stepOf(op.end);
    return story.finish(evidence::AccidentalBroadcast{meeting.op, meeting.column, meeting.row});
}

} // namespace

std::vector<Finding> findAccidentalBroadcasts(const Trace& trace) {
    std::vector<Finding> findings;
    std::vector<StackId> told;
    for (const auto& [meeting, reduction] : BroadcastFinder(trace).find()) {
        if (const StackId stack = trace.ops[meeting.op].stack; std::ranges::count(told, stack) == 0) {
            told.push_back(stack);
            findings.push_back(explain(trace, meeting, reduction));
        }
    }
    return findings;
}

} // namespace retrograde
