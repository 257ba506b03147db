#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"
#include "core/trace/region_mismatch.h"

#include <algorithm>

namespace retrograde {
namespace {

Message subjectOf(const Trace& trace, const RegionMismatch& mismatch) {
    const Message tensor = describeTensor(trace, mismatch.tensor);
    switch (mismatch.subject) {
    case RegionMismatch::Subject::Gradient:
        return "gradient for " + tensor;
    case RegionMismatch::Subject::Update:
        return "new value of " + tensor;
    case RegionMismatch::Subject::Result:
        break;
    }
    return "result";
}

Message describeStage(RegionMismatch::Stage stage) {
    switch (stage) {
    case RegionMismatch::Stage::Passes:
        return "The stage is decomposition and graph passes: the graph is wrong before it is cut in two.";
    case RegionMismatch::Stage::Cut:
        return "The stage is the cut: the joint graph is right, and its forward and backward halves are not.";
    case RegionMismatch::Stage::GeneratedCode:
        break;
    }
    return "The stage is generated code: the forward and backward graphs are right, and what PyTorch ran for them is "
           "not.";
}

Finding explainMismatch(const Trace& trace, const RegionMismatch& mismatch) {
    const FunctionRecord& function = trace.functions[mismatch.function];
    const auto op = std::ranges::find_if(trace.ops, [&](const OpRecord& each) {
        return mismatch.instruction && each.instruction == mismatch.instruction;
    });
    Story story(trace);
    story.finding.tensor = mismatch.tensor;
    const Message wrong = compose("the region that is compiled at {} gives a wrong {}",
                                  describePlace(trace, function.stack), subjectOf(trace, mismatch));
    if (op == trace.ops.end()) {
        story.say("{}", wrong);
        story.blame("eager mode computes something else here", function.stack, function.start, function.instruction);
    } else {
        const bool isDerivative = regionOpOf(trace, trace.ops.idOf(*op)).op->isDerivative;
        story.say("{}, from {}{} at {} on", wrong, isDerivative ? "the derivative of " : "",
                  codeOr(trace, op->stack, "the code"), describePlace(trace, op->stack));
        story.add(Role::Context, "the compiled region is called here", function.stack, function.start, function.node);
        story.blame(compose("the compiled `{}` {}is the first value that eager mode does not have", opName(op->name),
                            isDerivative ? "of its derivative " : ""),
                    op->stack, op->end, op->instruction);
    }
    const Shape sizes = mismatch.tensor ? trace.layoutOf(mismatch.tensor).sizes : Shape();
    story.note("it is off by {:.3g}% of its norm: {} {:.4g}, where the source ops give {:.4g} in float64",
               100 * mismatch.error,
               sizes.empty() ? "it is" : compose("element {} is", positionText(sizes, mismatch.position)),
               mismatch.actual, mismatch.right);
    story.finding.notes.push_back(describeStage(mismatch.stage));
    return story.finish(evidence::CompileMismatch{mismatch.function});
}

} // namespace

std::vector<Finding> findCompileMismatches(const Trace& trace) {
    std::vector<Finding> findings;
    if (trace.mismatches) {
        for (const RegionMismatch& mismatch : *trace.mismatches) {
            findings.push_back(explainMismatch(trace, mismatch));
        }
    }
    return findings;
}

} // namespace retrograde
