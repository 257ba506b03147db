// Starts from the few instructions that the finding names, falls back on the tail of the whole run, and removes
// whatever can go. Every candidate is judged as the text that the user would get, run as a model file.

#include "core/analysis/shrink/shrink.h"

#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/shrink/extraction.h"
#include "core/analysis/shrink/python_writer.h"
#include "core/analysis/shrink/sizes.h"
#include "core/analysis/shrink/stand_ins.h"
#include "core/engine/compiled/eager_twin.h"
#include "core/load/input_error.h"
#include "core/load/script/model_file.h"
#include "core/ops/devices/device_ops.h"
#include "core/ops/ops.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace shrinking {
namespace {

/// Statements run over all candidates. Past it, the best script so far is the answer.
constexpr std::int64_t kMostWork = 400'000;
constexpr std::size_t kLongestTail = 4000;
constexpr double kMostElementsWithValues = 1 << 14;
/// A warning needs values, and so many elements cost as much as a statement.
constexpr double kElementsPerStatement = 1000;
constexpr std::int64_t kMostTensorBytes = std::int64_t{1} << 30;

/// Without its numbers, which change with the shapes.
std::string wordsOf(std::string text) {
    std::erase_if(text, [](char c) { return (c >= '0' && c <= '9') || c == '-'; });
    return text;
}

bool needsSparseTensor(const std::string& op) {
    return op.starts_with("_sparse_") || op.starts_with("sparse_");
}

class Shrinker {
public:
    Shrinker(const Trace& trace, const ShrinkOptions& options)
        : trace_(trace), extractor_(trace, faultOf(trace, options.engine)), fault_(extractor_.fault()),
          options_(options) {}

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
        Repro repro{.severity = isWarning() ? Severity::Warning : Severity::Error, .opaqueOps = opaqueOpsOf(sketch)};
        if (const auto sparse = std::ranges::find_if(repro.opaqueOps, needsSparseTensor);
            sparse != repro.opaqueOps.end()) {
            throw CannotShrink(fmt::format("it needs {}, and a repro has no sparse tensors", *sparse));
        }
        // A stand-in takes any sizes, so only those of the run are sure to fit its op.
        if (repro.opaqueOps.empty()) {
            work_ = 0;
            shrinkSizes(sketch, [&](const Sketch& candidate) { return stillFails(candidate); });
        }
        restoreOpaqueOps(sketch);
        const Script script = writePython(sketch, trace_, options_.anonymous);
        const char* caveat = sketch.hasKernelStandIn ? "# A Function stands in for an op that only a GPU has.\n" : "";
        repro.script = heading() + caveat + script.text;
        repro.statements = script.statements;
        return repro;
    }

private:
    bool isWarning() const { return fault_.failure == nullptr; }
    NodeId shownNode() const { return isWarning() ? fault_.node : fault_.failure->node; }
    OpId shownOp() const { return shownNode() ? trace_.nodes[shownNode()].op : OpId(); }

    /// Whether the shown node is of a GPU's kernel, or of a composite that a GPU runs as one. The CPU makes other
    /// nodes.
    bool isOfDevice() const {
        const OpId op = shownOp();
        const Symbol name = op ? trace_.ops[op].name : Symbol();
        return factsOf(name).has(kDeviceOnly) || devices::ownKernels().find(name.str()) != nullptr;
    }

    std::string heading() const {
        const NodeId node = isOfDevice() ? NodeId() : shownNode();
        const bool isNamed = node && (trace_.nodes[node].kind == NodeKind::Op || !options_.anonymous);
        std::string place = isNamed ? " at " + trace_.nodes[node].name.str() : "";
        std::erase_if(place, [](char c) { return c >= 0 && c < ' '; });
        return fmt::format("# Reproduces the {} {}{}. Every value is made up.\n", isWarning() ? "warning" : "error",
                           kindId(fault_.finding.kind), place);
    }

    bool adoptCoreOrTail() {
        return adopt({extractor_.core()}) || (isWarning() && adopt({.kept = extractor_.core(), .squaresLoss = true})) ||
               adopt({extractor_.coreAndLast(kLongestTail / 20)}) || adopt({extractor_.coreAndLast(kLongestTail)});
    }

    void start() {
        if (adoptCoreOrTail()) {
            return;
        }
        if (isOfDevice()) {
            if (adopt({.kept = extractor_.core(), .standsInForKernels = true})) {
                return;
            }
            throw CannotShrink(fmt::format("it arises in {}, which only a GPU has, and does not come back on a CPU",
                                           trace_.nodes[shownNode()].name.str()));
        }
        // Made-up values can give a warning of their own, so only an error may come back with another culprit.
        needsCulprit_ = false;
        if (!isWarning() && adoptCoreOrTail()) {
            return;
        }
        if (const OpId op = shownOp(); op && trace_.ops[op].opaque) {
            throw CannotShrink(fmt::format("it arises in {}, which the engine cannot run", trace_.ops[op].name.str()));
        }
        throw CannotShrink(
            fmt::format("the {} does not come back with made-up values, so it seems to depend on the data",
                        isWarning() ? "warning" : "error"));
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
        TracePtr trace = elements > kMostElementsWithValues && !isWarning() ? execute(script, true) : nullptr;
        if (!trace) {
            trace = execute(script, false);
        }
        if (isWarning()) {
            work_ += static_cast<std::int64_t>(std::min(elements / kElementsPerStatement, double{kMostWork}));
        }
        return trace && (isWarning() ? hasSameWarning(*trace, script) : hasSameError(*trace, script));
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
        if (!node || !shownNode()) {
            return !node && !shownNode();
        }
        if (isOfDevice()) {
            return true;
        }
        const NodeRecord& original = trace_.nodes[shownNode()];
        if (original.kind == NodeKind::Opaque || (original.kind == NodeKind::Function && options_.anonymous) ||
            (original.op && trace_.ops[original.op].opaque)) {
            return trace.nodes[node].kind == NodeKind::Function;
        }
        return trace.nodes[node].name == original.name;
    }

    bool hasSameWarning(const Trace& trace, const Script& script) const {
        if (trace.fatalFailure()) {
            return false;
        }
        const std::vector<Finding> findings = diagnose(trace, {.engine = options_.engine, .measure = false});
        return !findings.empty() && findings.front().kind == fault_.finding.kind &&
               locate(trace, findings.front().causedAt).span.line == script.culpritLine;
    }

    bool hasSameError(const Trace& trace, const Script& script) const {
        if (!trace.fatalFailure()) {
            return false;
        }
        const Failure& original = *fault_.failure;
        const Failure& failure = trace.failures[trace.fatalFailure()];
        if (failure.kind != original.kind || !isSameNode(trace, failure.node)) {
            return false;
        }
        // These kinds cover many errors, which only the place and the words tell apart.
        const bool isBroad = failure.kind == FaultKind::ForwardRaised || failure.kind == FaultKind::BackwardRaised;
        if (isBroad && locate(trace, failure.stack).span.line != script.failingLine) {
            return false;
        }
        const bool isOwnRaise =
            original.instruction && trace_.program->instructions.opcodeOf(original.instruction) == Opcode::Raise;
        if (isBroad && !isOwnRaise && trace_.inputKind != InputKind::Recording &&
            wordsOf(failure.message) != wordsOf(original.message)) {
            return false;
        }
        return !needsCulprit_ || script.culpritLine == 0 ||
               locate(trace, explainFailure(trace, trace.fatalFailure()).causedAt).span.line == script.culpritLine;
    }

    const Trace& trace_;
    const Extractor extractor_;
    const Fault& fault_;
    const ShrinkOptions& options_;
    Selection selection_;
    bool needsCulprit_ = true;
    std::int64_t work_ = 0;
};

} // namespace
} // namespace shrinking

Repro shrink(const Trace& trace, const ShrinkOptions& options) {
    // A script of plain ops can only have a fault that eager mode has too.
    if (const TracePtr twin = eagerTwinOf(trace, options.engine)) {
        const std::vector<Finding> compiled = diagnose(trace, {.engine = options.engine, .measure = false});
        if (hasProblems(compiled) && std::ranges::count(diagnose(*twin, {.engine = options.engine, .measure = false}),
                                                        compiled.front().kind, &Finding::kind) == 0) {
            throw CannotShrink("the run has this fault only when it is compiled, and a repro is not");
        }
        return shrinking::Shrinker(*twin, options).run();
    }
    return shrinking::Shrinker(trace, options).run();
}

} // namespace retrograde
