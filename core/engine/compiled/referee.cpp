// Four versions of each result are at hand: PyTorch's, the replay's of the same graphs in the same types, and those of
// the graphs and of the source in float64. The distance between the second and the third says how much rounding costs.

#include "core/engine/compiled/referee.h"

#include "core/engine/compiled/first_difference.h"
#include "core/program/observation.h"
#include "core/trace/gap_kind.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace referee {
namespace {

using Stage = RegionMismatch::Stage;
using Subject = RegionMismatch::Subject;

/// Graphs that agree in float64 do so to this share of a tensor's norm, although passes fold constants in float32.
constexpr double kExact = 1e-3;
/// Another order of a sum may put an element on the other side of a kink, such as that of `relu`.
constexpr double kRounded = 0.02;
constexpr double kRoundedInHalf = 0.1;
constexpr double kTimesRounding = 10;
/// A gradient whose terms cancel is all rounding, so it is judged against the largest of the call.
constexpr double kNegligible = 1e-5;

constexpr const char* kValuesNotKept = "values that were not kept (record --values)";

/// Elements that are not finite on either side have findings of their own.
double distance(const std::vector<double>& a, const std::vector<double>& b) {
    double sum = 0;
    for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
        sum += std::isfinite(a[i] - b[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : 0;
    }
    return std::sqrt(sum);
}

/// One thing that a call computed.
struct Item {
    Key key;
    TensorId tensor;
    std::vector<double> pytorch;
    /// Empty if the replay has no values for it.
    std::vector<double> replayed;
    /// What its size is measured from: zeros, or an updated input's old values.
    std::vector<double> origin;
    double floor = 0;

    /// Empty if it is not known.
    std::vector<double> in(const Outcome& outcome) const {
        const auto found = outcome.results.find(key);
        const bool isKnown = found != outcome.results.end() && found->second.hasValues();
        const std::vector<double> values = isKnown ? found->second.toDoubles() : std::vector<double>();
        return values.size() == pytorch.size() ? values : std::vector<double>();
    }
    double allowance(const std::vector<double>& right, double share) const {
        return share * distance(right, origin) + floor;
    }
};

class CallReferee {
public:
    CallReferee(const Trace& trace, FunctionId id, const RegionCall& call, const EngineOptions& options)
        : trace_(trace), id_(id), function_(trace.functions[id]), options_(options),
          givens_{trace.program->compilation->regions[call.region], call} {
        const std::shared_ptr<const Observation> seen = trace.program->instructions[call.function].observation;
        hasPyTorchsInputs_ = call.given.size() == function_.inputs.size();
        for (const TensorId input : function_.inputs) {
            const Array replayed = input ? trace.valueAt(input, function_.start) : Array::zeros({}, DType::Int64);
            const std::size_t i = givens_.inputs.size();
            const std::optional<Array> given = i < call.given.size() ? call.given[i] : std::nullopt;
            givens_.inputs.push_back(given ? prefer(*given, replayed) : replayed);
            givens_.needGradients.push_back(input && function_.node && trace.tensors[input].requiresGrad);
        }
        if (function_.end && std::ranges::all_of(givens_.inputs, &Array::hasValues)) {
            addResults(*seen);
            addGradients(*seen);
        }
    }

    bool hasValues() const { return !items_.empty(); }
    bool hasGradients() const { return !givens_.tangents.empty(); }
    bool hasPyTorchsInputs() const { return hasPyTorchsInputs_; }
    bool hasSource() const {
        return givens_.region.source && givens_.region.source->inputs.size() == givens_.inputs.size();
    }
    /// Empty if all was compared.
    const std::string& obstacle() const { return obstacle_; }

    std::optional<RegionMismatch> judge() {
        const Region& region = givens_.region;
        Outcome source;
        if (hasSource() && region.source) {
            source = runSource(givens_, *region.source, options_, false);
            noteObstacle(source);
        } else {
            obstacle_ = region.obstacle.empty() ? "a source that was not recorded" : region.obstacle + " in it";
        }
        const auto isSettled = [&](const Item& item) {
            const std::vector<double> right = item.in(source);
            return !right.empty() && distance(item.pytorch, right) <= item.allowance(right, kExact);
        };
        if (std::ranges::all_of(items_, isSettled)) {
            return std::nullopt;
        }
        const Outcome halves = runHalves(givens_, options_);
        for (const Item& item : items_) {
            if (!isSettled(item) && areGraphsWrong(item, source, halves)) {
                return blameGraphs(item, source, halves);
            }
        }
        for (const Item& item : items_) {
            if (!isSettled(item) && isCodeWrong(item, halves)) {
                if (hasPyTorchsInputs_) {
                    return mismatchOf(item, item.in(halves), Stage::GeneratedCode);
                }
                obstacle_ = kValuesNotKept;
            }
        }
        return std::nullopt;
    }

private:
    /// The replay's inputs differ from PyTorch's by rounding, and a region may amplify that: Adam does, for a gradient
    /// whose terms cancel. So only PyTorch's own inputs can convict the code that it ran.
    Array prefer(const Array& pytorch, const Array& replayed) {
        const bool fits = pytorch.hasValues() && pytorch.sizes == replayed.sizes && pytorch.dtype == replayed.dtype;
        hasPyTorchsInputs_ = hasPyTorchsInputs_ && fits;
        if (!fits) {
            return replayed;
        }
        Array strided = Array::empty(replayed.denseLike()); // The graphs' views count on the strides.
        copyInto(strided, pytorch);
        return strided;
    }

    void add(Key key, TensorId tensor, const Array& pytorch, const Array& replayed, const Array& origin = {}) {
        if (!tensor || !pytorch.hasValues() || !isDifferentiable(pytorch.dtype)) {
            return;
        }
        const auto valuesOf = [](const Array& array) {
            return array.hasValues() ? array.toDoubles() : std::vector<double>();
        };
        Item item{key, tensor, valuesOf(pytorch), valuesOf(replayed), valuesOf(origin)};
        item.origin.resize(item.pytorch.size());
        items_.push_back(std::move(item));
    }

    void addResults(const Observation& seen) {
        for (std::size_t i = 0; i < std::min(seen.outputs.size(), function_.outputs.size()); ++i) {
            if (const TensorId output = function_.outputs[i]) {
                add({Subject::Result, i}, output, seen.outputs[i].values(), trace_.valueAt(output, function_.end));
            }
        }
        const std::vector<Operand> operands = trace_.program->instructions[givens_.call.function].operands;
        for (const ObservedValues& written : seen.written) {
            const std::size_t i = std::ranges::find(operands, Operand(written.tensor)) - operands.begin();
            if (i < function_.inputs.size() && function_.inputs[i]) {
                add({Subject::Update, i}, function_.inputs[i], written.seen.values(),
                    trace_.valueAt(function_.inputs[i], function_.end), givens_.inputs[i]);
            }
        }
    }

    void addGradients(const Observation& seen) {
        const std::span<const RunId> runs = trace_.runsOf(function_.node);
        if (runs.empty() || !trace_.runs[runs[0]].end || seen.nodes.empty() || seen.nodes[0].gradients.empty()) {
            return;
        }
        const RunRecord& run = trace_.runs[runs[0]];
        const std::span<const TensorId> incoming = trace_.incomingOf(runs[0]);
        for (const std::size_t port : givens_.region.tangents) {
            const Register output = givens_.region.forward.outputs[port];
            const Layout layout = output ? givens_.region.forward.values[output].array.layout() : Layout();
            const bool isGiven = port < incoming.size() && incoming[port];
            const std::vector<ObservedTensor>& received = seen.nodes[0].received;
            const Array pytorch = port < received.size() ? received[port].values() : Array();
            givens_.tangents.push_back(isGiven ? prefer(pytorch, trace_.valueAt(incoming[port], run.start))
                                               : Array::zeros(layout.sizes, layout.dtype));
        }
        const std::size_t first = items_.size();
        const std::span<const TensorId> outgoing = trace_.outgoingOf(runs[0]);
        const std::vector<ObservedTensor>& gradients = seen.nodes[0].gradients[0];
        for (std::size_t i = 0, edge = 0;
             i < function_.inputs.size() && edge < std::min(outgoing.size(), gradients.size()); ++i) {
            if (function_.inputs[i] && outgoing[edge]) {
                add({Subject::Gradient, i}, function_.inputs[i], gradients[edge].values(),
                    trace_.valueAt(outgoing[edge], run.end));
            }
            edge += function_.inputs[i] ? 1 : 0;
        }
        double largest = 0;
        for (const Item& item : std::span(items_).subspan(first)) {
            largest = std::max(largest, distance(item.pytorch, item.origin));
        }
        for (Item& item : std::span(items_).subspan(first)) {
            item.floor = kNegligible * largest;
        }
    }

    void noteObstacle(Outcome& source) {
        if (!source.lacking.empty()) {
            obstacle_ = source.lacking.str() + ", which the engine cannot run";
            std::erase_if(source.results, [](const auto& result) { return result.first.first == Subject::Gradient; });
        } else if (std::ranges::any_of(
                       items_, [&](const Item& item) { return item.in(source).empty() && !item.pytorch.empty(); })) {
            obstacle_ = "random numbers or other values that the recording lacks";
        }
    }

    /// PyTorch's own result must side with the graphs, or the difference may be the engine's.
    static bool areGraphsWrong(const Item& item, const Outcome& source, const Outcome& halves) {
        const std::vector<double> right = item.in(source);
        const std::vector<double> compiled = item.in(halves);
        const double difference = distance(compiled, right);
        return difference > item.allowance(right, kExact) && distance(item.pytorch, compiled) < difference / 2;
    }

    bool isCodeWrong(const Item& item, const Outcome& halves) const {
        const auto isHalf = [](const GraphValue& value) {
            return value.array.dtype == DType::Half || value.array.dtype == DType::BFloat16;
        };
        const double share = std::ranges::any_of(givens_.region.forward.values, isHalf) ? kRoundedInHalf : kRounded;
        const std::vector<double> right = item.in(halves);
        const double allowed = item.allowance(right, share) + kTimesRounding * distance(item.replayed, right);
        return !item.replayed.empty() && distance(item.pytorch, right) > allowed;
    }

    RegionMismatch blameGraphs(const Item& item, const Outcome& source, const Outcome& halves) const {
        const Region& region = givens_.region;
        const std::vector<double> right = item.in(source);
        Outcome reference = region.joint ? runJoint(givens_, *region.joint, options_) : Outcome();
        const std::vector<double> joint = item.in(reference);
        const bool isJointRight = !joint.empty() && distance(joint, right) <= item.allowance(right, kExact);
        if (!isJointRight && region.source) {
            reference = runSource(givens_, *region.source, options_, true);
        }
        RegionMismatch mismatch = mismatchOf(item, right, isJointRight ? Stage::Cut : Stage::Passes);
        mismatch.instruction = firstDifference(givens_, halves, item.key, std::move(reference.fingerprints));
        return mismatch;
    }

    RegionMismatch mismatchOf(const Item& item, const std::vector<double>& right, Stage stage) const {
        RegionMismatch mismatch{id_, stage, item.key.first, item.tensor};
        mismatch.error = distance(item.pytorch, right) / distance(right, item.origin);
        for (std::int64_t i = 0; i < std::ssize(right); ++i) {
            if (std::isfinite(item.pytorch[i] - right[i]) &&
                std::abs(item.pytorch[i] - right[i]) > std::abs(mismatch.actual - mismatch.right)) {
                mismatch.position = isComplex(trace_.layoutOf(item.tensor).dtype) ? i / 2 : i;
                mismatch.actual = item.pytorch[i];
                mismatch.right = right[i];
            }
        }
        return mismatch;
    }

    const Trace& trace_;
    FunctionId id_;
    const FunctionRecord& function_;
    const EngineOptions& options_;
    Givens givens_;
    std::vector<Item> items_;
    std::string obstacle_;
    bool hasPyTorchsInputs_ = false;
};

/// The first call that has all that can be compared, or else the one that has the most.
std::unique_ptr<CallReferee> bestCall(const Trace& trace, const std::vector<FunctionId>& functions,
                                      const EngineOptions& options) {
    const auto worth = [](const CallReferee& call) {
        return std::tuple(call.hasValues(), call.hasSource(), call.hasGradients(), call.hasPyTorchsInputs());
    };
    std::unique_ptr<CallReferee> best;
    for (const FunctionId id : functions) {
        const RegionCall& call = *trace.program->compilation->callOf(trace.functions[id].instruction);
        auto candidate = std::make_unique<CallReferee>(trace, id, call, options);
        if (!best || worth(*candidate) > worth(*best)) {
            best = std::move(candidate);
        }
        if (best->hasValues() && best->hasSource() && best->hasPyTorchsInputs() &&
            (best->hasGradients() || !trace.functions[id].node)) {
            break;
        }
    }
    return best;
}

} // namespace
} // namespace referee

void checkRegions(Trace& trace, const EngineOptions& options) {
    const Compilation* compilation = trace.program->compilation.get();
    if (compilation == nullptr) {
        return;
    }
    // DistributedDataParallel makes several regions with one id.
    std::map<std::pair<std::string, std::size_t>, std::vector<FunctionId>> byRegion;
    for (const FunctionRecord& function : trace.functions) {
        if (const RegionCall* call = compilation->callOf(function.instruction)) {
            const Region& region = compilation->regions[call->region];
            byRegion[{region.compileId, region.forward.ops.size()}].push_back(trace.functions.idOf(function));
        }
    }
    const auto mismatches = std::make_shared<RegionMismatches>();
    for (const auto& [key, functions] : byRegion) {
        std::string obstacle = referee::kValuesNotKept;
        try {
            if (const auto call = referee::bestCall(trace, functions, options); call->hasValues()) {
                if (const std::optional<RegionMismatch> mismatch = call->judge()) {
                    mismatches->push_back(*mismatch);
                }
                obstacle = call->obstacle();
            }
        } catch (const Cancelled&) {
            throw;
        } catch (const LimitExceeded&) {
            obstacle = "its size in float64 (--max-memory)";
        } catch (const std::runtime_error& error) {
            obstacle = std::string("an error: ") + error.what();
        }
        if (!obstacle.empty()) {
            trace.addGap({GapKind::UncheckedRegion, trace.functions[functions.front()].stack, obstacle});
        }
    }
    trace.mismatches = mismatches;
}

} // namespace retrograde
