// A custom backward is checked as the user wrote it: its ops and those of its forward run again in
// float64. The inputs are moved a little, off any kink or tie, and the incoming gradients are random,
// which catches a backward that is right only for a gradient of ones.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/rerun.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <unordered_set>

namespace retrograde {
namespace {

constexpr double kJitter = 1e-3;
constexpr double kStep = 1e-7;
constexpr double kTolerance = 1e-3;
/// An input this small is checked element by element, and a larger one along this many random directions.
constexpr std::size_t kDirections = 8;
constexpr std::size_t kMostCallsOfAFunction = 4;

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Slopes along the same directions, as backward gives them and as forward has them.
struct Slopes {
    TensorId input;
    std::size_t argument = 0;
    bool returnsNone = false;
    Vector given;
    Vector measured;
    /// The rounding error of a measured slope.
    double noise = 0;

    double distanceFrom(double factor) const {
        double squares = 0;
        for (std::size_t i = 0; i < given.size(); ++i) {
            squares += std::pow(given[i] - factor * measured[i], 2);
        }
        return std::sqrt(squares);
    }
    bool fit(double factor) const { return distanceFrom(factor) <= kTolerance * std::sqrt(dot(given, given)) + noise; }
};

class GradientCheck {
public:
    GradientCheck(const Trace& trace, RunId run, const EngineOptions& options)
        : trace_(trace), id_(run), run_(trace.runs[run]), function_(trace.functions[trace.nodes[run_.node].function]),
          engine_(options) {
        engine_.setGradMode(false);
    }

    /// The first input whose gradient is wrong. Throws Refusal, with the reason, if it cannot tell.
    std::optional<Slopes> findWrong() {
        refuseValuesOutsideTheGraph(function_.start, function_.end);
        refuseValuesOutsideTheGraph(run_.start, run_.end);
        choosePoint();
        const std::map<TensorId, Vector> gradients = runBackward();
        for (const auto& [input, values] : point_) {
            const auto given = gradients.find(input);
            Slopes slopes = measure(input, given != gradients.end() ? given->second : Vector(values.size()));
            slopes.returnsNone = given == gradients.end();
            if (!slopes.fit(1)) {
                return slopes;
            }
        }
        return std::nullopt;
    }

private:
    void refuseValuesOutsideTheGraph(EventId start, EventId end) const {
        auto action = std::partition_point(trace_.actions.begin(), trace_.actions.end(),
                                           [&](const ActionRecord& each) { return each.event < start; });
        for (; action != trace_.actions.end() && action->event < end; ++action) {
            if (action->opcode == Opcode::UseValue || action->opcode == Opcode::ExternalWrite ||
                (action->opcode == Opcode::Input && action->tensors.count > 1) ||
                (action->opcode == Opcode::ReadValue && (action->name == "numpy" || action->name == "__array__"))) {
                throw Unsupported("it computes with values outside PyTorch at " + locationText(trace_, action->stack));
            }
        }
    }

    Vector randomVector(std::size_t size) {
        Vector values(size);
        std::generate(values.begin(), values.end(), [&] { return uniform(0.5, 1.5) * (uniform(0, 1) < 0.5 ? -1 : 1); });
        return values;
    }

    double uniform(double low, double high) { return low + (high - low) * (static_cast<double>(random_()) / 0x1p32); }

    Array asArray(TensorId tensor, const Vector& values) const {
        // The gradient of a complex number is that of its two parts, so the check is the same.
        const Layout layout = trace_.valueAt(tensor, function_.start).layout();
        const Array parts = Array::fromDoubles(layout.asPairs().sizes, DType::Float64, values);
        return isComplex(layout.dtype) ? parts.asComplex(layout.sizes, DType::Complex128) : parts;
    }

    /// Calls `visit(input, edge)` for each argument that needs a gradient.
    template <class Visit>
    void forEachDifferentiableInput(Visit visit) const {
        const auto edges = trace_.edgesOf(run_.node);
        std::size_t edge = 0;
        for (const TensorId input : function_.inputs) {
            if (input && edge < edges.size() && edges[edge++].node) {
                visit(input, edge - 1);
            }
        }
    }

    void choosePoint() {
        forEachDifferentiableInput([&](TensorId input, std::size_t) {
            const Array array = trace_.valueAt(input, function_.start);
            if (!array.hasValues()) {
                throw NeedsValues("the run has no values for it");
            }
            Vector& values = point_[input] = array.toDoubles();
            for (double& value : values) {
                // Towards the middle of the usual domains, [0, 1] and the positive numbers.
                value = value == 0 ? kJitter * uniform(0.5, 1) : value * (1 - kJitter * uniform(0.5, 1));
            }
        });
        const auto incoming = trace_.incomingOf(id_);
        for (std::size_t port = 0; port < std::min(incoming.size(), function_.outputs.size()); ++port) {
            if (incoming[port] && !seeds_.contains(incoming[port])) {
                seeds_[incoming[port]] = randomVector(trace_.layoutOf(incoming[port]).asPairs().numel());
            }
        }
    }

    Rerun runForward(TensorId moved = {}, const Vector& direction = {}, double step = 0) {
        Rerun rerun(trace_, engine_);
        for (auto [input, values] : point_) {
            for (std::size_t i = 0; i < values.size() && input == moved; ++i) {
                values[i] += step * direction[i];
            }
            rerun.set(input, asArray(input, values));
        }
        rerun.run(function_.start, function_.end);
        return rerun;
    }

    std::map<TensorId, Vector> runBackward() {
        Rerun rerun = runForward();
        EventId start = run_.start;
        for (const auto& [gradient, values] : seeds_) {
            rerun.set(gradient, asArray(gradient, values));
            start = std::max(start, trace_.tensors[gradient].born);
        }
        rerun.run(start, run_.end);
        std::map<TensorId, Vector> gradients;
        const auto outgoing = trace_.outgoingOf(id_);
        forEachDifferentiableInput([&](TensorId input, std::size_t edge) {
            if (edge < outgoing.size() && outgoing[edge]) {
                const Vector values = rerun.valuesOf(outgoing[edge], run_.end);
                Vector& sum = gradients[input];
                sum.resize(point_[input].size());
                for (std::size_t i = 0; i < std::min(sum.size(), values.size()); ++i) {
                    sum[i] += values[i];
                }
            }
        });
        return gradients;
    }

    /// The outputs weighted by their seeds, term by term.
    Vector weightedOutputs(Rerun rerun) {
        Vector terms;
        const auto incoming = trace_.incomingOf(id_);
        for (std::size_t port = 0; port < std::min(incoming.size(), function_.outputs.size()); ++port) {
            if (incoming[port] && function_.outputs[port]) {
                const Vector values = rerun.valuesOf(function_.outputs[port], function_.end);
                const Vector& seed = seeds_[incoming[port]];
                if (values.size() != seed.size()) {
                    throw Unsupported("the shape of its result depends on the values");
                }
                std::transform(values.begin(), values.end(), seed.begin(), std::back_inserter(terms),
                               std::multiplies());
            }
        }
        return terms;
    }

    Slopes measure(TensorId input, const Vector& gradient) {
        const Vector& values = point_[input];
        const double scale = std::sqrt(dot(values, values) / std::max<double>(values.size(), 1));
        const double step = kStep * (std::isfinite(scale) ? std::max(scale, 1e-2) : 1);
        Slopes slopes{input,
                      static_cast<std::size_t>(std::find(function_.inputs.begin(), function_.inputs.end(), input) -
                                               function_.inputs.begin())};
        for (std::size_t i = 0; i < std::min(values.size(), kDirections); ++i) {
            Vector direction = values.size() > kDirections ? randomVector(values.size()) : Vector(values.size());
            direction[i] = 1;
            const Vector above = weightedOutputs(runForward(input, direction, step));
            const Vector below = weightedOutputs(runForward(input, direction, -step));
            double rise = 0;
            for (std::size_t k = 0; k < above.size(); ++k) {
                rise += above[k] == below[k] ? 0 : above[k] - below[k];
            }
            if (std::isfinite(rise) && std::isfinite(dot(gradient, direction))) {
                slopes.measured.push_back(rise / (2 * step));
                slopes.given.push_back(dot(gradient, direction));
                const double size = std::sqrt(dot(above, above));
                slopes.noise = std::max(slopes.noise, std::isfinite(size) ? 1e-13 * size / step : 0);
            }
        }
        if (slopes.given.empty() && !values.empty()) {
            throw Unsupported("it is not finite near these inputs");
        }
        return slopes;
    }

    const Trace& trace_;
    RunId id_;
    const RunRecord& run_;
    const FunctionRecord& function_;
    Engine engine_;
    std::mt19937 random_{1};
    std::map<TensorId, Vector> point_;
    std::map<TensorId, Vector> seeds_;
};

bool readsIncomingGradient(const Trace& trace, RunId id) {
    const RunRecord& run = trace.runs[id];
    std::unordered_set<StorageId> incoming;
    for (const TensorId gradient : trace.incomingOf(id)) {
        incoming.insert(gradient ? trace.tensors[gradient].storage : StorageId());
    }
    const auto isIncoming = [&](TensorId tensor) { return tensor && incoming.contains(trace.tensors[tensor].storage); };
    bool reads = std::any_of(trace.outgoingOf(id).begin(), trace.outgoingOf(id).end(), isIncoming);
    for (OpId op(firstOpFrom(trace, run.start)); op < trace.ops.nextId() && trace.ops[op].start < run.end; ++op.index) {
        forEachInput(trace, op, [&](std::size_t position, TensorId input) {
            reads = reads || (isIncoming(input) && readsValuesOf(trace, op, position));
        });
    }
    return reads;
}

/// A clause on how the gradient is wrong.
Message describeError(const Trace& trace, RunId run, const Slopes& slopes) {
    const double measured = std::sqrt(dot(slopes.measured, slopes.measured));
    if (slopes.returnsNone) {
        return "it returns `None`, although the result depends on that input";
    }
    if (measured <= slopes.noise) {
        return "forward is flat there, so the true gradient is zero";
    }
    if (!readsIncomingGradient(trace, run)) {
        return "it never uses the gradient that it is given, so the chain rule is broken";
    }
    if (const double factor = dot(slopes.given, slopes.measured) / (measured * measured); slopes.fit(factor)) {
        return compose("it is {:.4g} times the true gradient", factor);
    }
    return compose("it is off by about {:.2g} times the norm of the true gradient", slopes.distanceFrom(1) / measured);
}

Story storyOf(const Trace& trace, RunId id) {
    const RunRecord& run = trace.runs[id];
    const NodeRecord& node = trace.nodes[run.node];
    Story story(trace);
    story.finding.node = run.node;
    story.finding.step = run.step;
    story.add(Role::Made, "applied here", node.stack, node.born, run.node, node.tensor);
    return story;
}

Finding explain(const Trace& trace, RunId id, const Slopes& slopes) {
    const RunRecord& run = trace.runs[id];
    const FunctionRecord& function = trace.functions[trace.nodes[run.node].function];
    Story story = storyOf(trace, id);
    story.finding.tensor = slopes.input;
    const Message argument = function.inputs.size() == 1 ? "its input" : compose("argument {}", slopes.argument + 1);
    story.say("the backward of `{}` gives a wrong gradient for {}: {}", function.name.str(), argument,
              describeError(trace, id, slopes));
    story.blame("this is not the derivative of forward", run.returnedAt, run.end, function.instruction, slopes.input);
    story.note("it was compared with finite differences of forward in float64, next to the inputs of this call and for "
               "a random incoming gradient. A surrogate, such as a straight-through estimator, differs on purpose");
    return story.finish(evidence::WrongGradient{});
}

Finding unchecked(const Trace& trace, RunId id, const Message& reason) {
    Story story = storyOf(trace, id);
    story.say("the backward of {} could not be checked, because {}", makerName(trace, trace.runs[id].node), reason);
    story.finding.causedAt = trace.nodes[trace.runs[id].node].stack;
    return story.finish(evidence::GradientUnchecked{});
}

/// PyTorch's own Functions, and any that go back through a graph of their own, have no formula to check.
bool hasOwnFormula(const Trace& trace, const RunRecord& run, const std::unordered_set<RunId>& reentrant) {
    const NodeRecord& node = trace.nodes[run.node];
    return node.function && run.end && !reentrant.contains(trace.runs.idOf(run)) &&
           trace.sources().userFrame(run.returnedAt) == run.returnedAt &&
           trace.functions[node.function].name != "BackwardHookFunction";
}

} // namespace

std::vector<Finding> findWrongGradients(const Trace& trace, const EngineOptions& options) {
    EngineOptions scratch = options;
    scratch.historyBytes = 0;
    scratch.keepGoing = scratch.shapesOnly = false;
    std::unordered_set<RunId> reentrant;
    for (const CallRecord& call : trace.calls) {
        reentrant.insert(call.outer);
    }
    struct Attempts {
        std::set<StackId> callSites;
        bool checked = false;
        std::optional<Finding> finding;
    };
    std::map<std::string, Attempts> byName;
    for (const RunRecord& run : trace.runs) {
        if (!hasOwnFormula(trace, run, reentrant)) {
            continue;
        }
        const RunId id = trace.runs.idOf(run);
        Attempts& attempts = byName[trace.functions[trace.nodes[run.node].function].name.str()];
        if ((attempts.checked && attempts.finding) || attempts.callSites.size() >= kMostCallsOfAFunction ||
            !attempts.callSites.insert(trace.nodes[run.node].stack).second) {
            continue;
        }
        Message reason;
        try {
            const std::optional<Slopes> wrong = GradientCheck(trace, id, scratch).findWrong();
            attempts.finding = wrong ? std::optional(explain(trace, id, *wrong)) : std::nullopt;
            attempts.checked = true;
        } catch (const Refusal& refusal) {
            reason = Message::quoted(refusal.what());
        } catch (const ModelError& error) {
            reason = "it fails on slightly different inputs: " + Message::quoted(error.what());
        }
        if (!attempts.checked) {
            attempts.finding = unchecked(trace, id, reason);
        }
    }
    std::vector<Finding> findings;
    for (auto& [name, attempts] : byName) {
        if (attempts.finding) {
            findings.push_back(std::move(*attempts.finding));
        }
    }
    return findings;
}

} // namespace retrograde
