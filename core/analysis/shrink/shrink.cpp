// Starts from the few instructions that the finding names, falls back on the tail of the whole run, and removes
// whatever can go. Every candidate is judged as the text that the user would get, run as a model file.

#include "core/analysis/shrink/shrink.h"

#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/shrink/extraction.h"
#include "core/analysis/shrink/python_writer.h"
#include "core/analysis/shrink/sizes.h"
#include "core/analysis/shrink/stand_ins.h"
#include "core/load/input_error.h"
#include "core/load/script/model_file.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde {
namespace shrinking {
namespace {

/// Statements run over all candidates. Past it, the best script so far is the answer.
constexpr std::int64_t kMostWork = 400'000;
constexpr std::size_t kLongestTail = 4000;
constexpr double kMostElementsWithValues = 1 << 14;
constexpr std::int64_t kMostTensorBytes = std::int64_t{1} << 30;

/// Without its numbers, which change with the shapes.
std::string wordsOf(std::string text) {
    std::erase_if(text, [](char c) { return (c >= '0' && c <= '9') || c == '-'; });
    return text;
}

class Shrinker {
public:
    Shrinker(const Trace& trace, FailureId failure, const ShrinkOptions& options)
        : trace_(trace), failure_(trace.failures[failure]), finding_(explainFailure(trace, failure)),
          extractor_(trace, finding_), options_(options) {}

    Repro run() {
        start();
        removeInstructions();
        for (const Register reg : extractor_.extract(selection_).intermediates) {
            Selection simpler = selection_;
            simpler.leaves.insert(reg);
            adopt(std::move(simpler));
        }
        Selection natural = selection_;
        natural.sumsLate = true;
        adopt(std::move(natural));
        Sketch sketch = extractor_.extract(selection_);
        if (canResize(sketch)) {
            work_ = 0;
            isResizing_ = true;
            shrinkSizes(sketch, [&](const Sketch& candidate) { return stillFails(candidate); });
        }
        Repro repro{.opaqueOps = opaqueOpsOf(sketch)};
        restoreOpaqueOps(sketch);
        const Script script = writePython(sketch, trace_, options_.anonymous);
        repro.script = heading() + script.text;
        repro.statements = script.statements;
        return repro;
    }

private:
    std::string heading() const {
        const bool isCustom = failure_.node && trace_.nodes[failure_.node].kind != NodeKind::Op;
        std::string node =
            !failure_.node || (isCustom && options_.anonymous) ? "" : " at " + trace_.nodes[failure_.node].name.str();
        std::erase_if(node, [](char c) { return c >= 0 && c < ' '; });
        return fmt::format("# Reproduces the error {}{}. Every value is made up.\n", kindId(finding_.kind), node);
    }

    void start() {
        for (const bool needsCulprit : {true, false}) {
            needsCulprit_ = needsCulprit;
            if (adopt({extractor_.core()}) || adopt({extractor_.coreAndLast(kLongestTail / 20)}) ||
                adopt({extractor_.coreAndLast(kLongestTail)})) {
                return;
            }
        }
        throw CannotShrink("the error does not come back with made-up values, so it seems to depend on the data");
    }

    bool adopt(Selection selection) {
        const bool isGood = stillFails(extractor_.extract(selection));
        if (isGood) {
            selection_ = std::move(selection);
        }
        return isGood;
    }

    /// Removes ever smaller runs of instructions, and single ones until none can go.
    void removeInstructions() {
        std::size_t chunk = selection_.kept.size();
        for (bool removedAny = true; (removedAny || chunk > 1) && work_ < kMostWork;) {
            std::vector<InstructionId> loose;
            std::set_difference(selection_.kept.begin(), selection_.kept.end(), extractor_.pinned().begin(),
                                extractor_.pinned().end(), std::back_inserter(loose));
            chunk = std::max<std::size_t>(1, std::min(chunk, loose.size()) / 2);
            removedAny = false;
            for (std::size_t first = 0; first < loose.size() && work_ < kMostWork; first += chunk) {
                Selection smaller = selection_;
                for (std::size_t i = first; i < std::min(first + chunk, loose.size()); ++i) {
                    smaller.kept.erase(loose[i]);
                }
                removedAny = adopt(std::move(smaller)) || removedAny;
            }
        }
    }

    bool stillFails(const Sketch& sketch) {
        const Script script = writePython(sketch, trace_, options_.anonymous);
        work_ += script.statements;
        double elements = 0;
        forEachStatement(sketch.main,
                         [&](const Statement& statement) { elements += static_cast<double>(numel(statement.sizes)); });
        TracePtr trace = elements > kMostElementsWithValues ? execute(script, true) : nullptr;
        if (!trace) {
            trace = execute(script, false);
        }
        if (!trace || !trace->fatalFailure() || !isSameError(*trace, script)) {
            return false;
        }
        return !isResizing_ || standInsFit(script, *trace);
    }

    TracePtr execute(const Script& script, bool shapesOnly) const {
        RunOptions options;
        options.limits = options_.engine.limits;
        options.limits.tensorBytes = std::min(options.limits.tensorBytes, kMostTensorBytes);
        options.progress = options_.engine.progress;
        options.shapesOnly = shapesOnly;
        try {
            return runModelFile("repro.py", script.text, options);
        } catch (const InputError&) {
            return nullptr;
        }
    }

    bool isSameNode(const Trace& trace, NodeId node) const {
        if (!node || !failure_.node) {
            return !node && !failure_.node;
        }
        const NodeRecord& original = trace_.nodes[failure_.node];
        if (original.kind == NodeKind::Opaque || (original.kind == NodeKind::Function && options_.anonymous) ||
            (original.op && trace_.ops[original.op].opaque)) {
            return trace.nodes[node].kind == NodeKind::Function;
        }
        return trace.nodes[node].name == original.name;
    }

    bool isSameError(const Trace& trace, const Script& script) const {
        const Failure& failure = trace.failures[trace.fatalFailure()];
        if (failure.kind != failure_.kind || !isSameNode(trace, failure.node)) {
            return false;
        }
        // These kinds cover many errors, which only the place and the words tell apart.
        const bool isBroad = failure.kind == FaultKind::ForwardRaised || failure.kind == FaultKind::BackwardRaised;
        if (isBroad && locate(trace, failure.stack).span.line != script.failingLine) {
            return false;
        }
        const bool isOwnRaise =
            failure_.instruction && trace_.program->instructions.opcodeOf(failure_.instruction) == Opcode::Raise;
        if (isBroad && !isOwnRaise && trace_.inputKind != InputKind::Recording &&
            wordsOf(failure.message) != wordsOf(failure_.message)) {
            return false;
        }
        return !needsCulprit_ || script.culpritLine == 0 ||
               locate(trace, explainFailure(trace, trace.fatalFailure()).causedAt).span.line == script.culpritLine;
    }

    const Trace& trace_;
    const Failure& failure_;
    const Finding finding_;
    const Extractor extractor_;
    const ShrinkOptions& options_;
    Selection selection_;
    bool needsCulprit_ = true;
    bool isResizing_ = false;
    std::int64_t work_ = 0;
};

} // namespace
} // namespace shrinking

Repro shrink(const Trace& trace, const ShrinkOptions& options) {
    const auto first = std::find_if(trace.failures.begin(), trace.failures.end(),
                                    [](const Failure& failure) { return failure.outcome != Outcome::Caught; });
    if (first == trace.failures.end()) {
        throw CannotShrink("the run has no error to reproduce");
    }
    return shrinking::Shrinker(trace, trace.failures.idOf(*first), options).run();
}

} // namespace retrograde
