#include "core/analysis/partition/execution.h"

#include "core/analysis/partition/schedule.h"
#include "core/autograd/runtime.h"
#include "core/engine/engine.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

namespace retrograde::partition {
namespace {

/// The two runs do the same arithmetic, so only a different order of summation may show.
constexpr double kTolerance = 1e-4;

/// NaN and infinities match only themselves.
double relativeError(const Array& ours, const Array& eager) {
    if (ours.sizes != eager.sizes) {
        return INFINITY;
    }
    const auto [a, b] = pairedDoubles(ours, eager);
    double largest = 0;
    double error = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
        if (std::isfinite(a[i]) && std::isfinite(b[i])) {
            largest = std::max(largest, std::abs(b[i]));
            error = std::max(error, std::abs(a[i] - b[i]));
        } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
            return INFINITY;
        }
    }
    return error == 0 ? 0 : error / largest;
}

class Runner {
public:
    /// With `keepsTrace`, for someone to step through, each tensor takes its node's name.
    Runner(const Partition& partition, const EngineOptions& options, bool keepsTrace)
        : partition_(partition), graph_(*partition.graph), eager_(*graph_.trace), engine_(options),
          keepsTrace_(keepsTrace) {
        if (partition.fault) {
            throw std::invalid_argument("an invalid partition cannot be run");
        }
    }

    Execution run() {
        engine_.sources() = eager_.sources();
        engine_.trace().path = eager_.path;
        engine_.trace().inputKind = eager_.inputKind;
        Execution execution;
        FailureId fatal;
        try {
            const Tensors gradients = runBothGraphs();
            compare(gradients, execution);
        } catch (const ModelError& error) {
            fatal = error.failure;
            execution.gradientsMatch = false;
            execution.gradientError = INFINITY;
        }
        execution.trace = keepsTrace_ ? engine_.finish(fatal) : nullptr;
        return execution;
    }

private:
    /// A node's value while one of the graphs runs: one tensor, or those of a tuple.
    using Frame = std::vector<Tensors>;

    Array eagerValue(const JointNode& node) const {
        if (node.kind != JointKind::Input) {
            return eager_.valueAt(node.tensor, node.event);
        }
        // The tensor that first covered the storage may have moved since, so go by the storage.
        const StorageId storage = eager_.tensors[node.tensor].storage;
        BufferPtr contents = eager_.storages[storage].values;
        for (const WriteId write : eager_.writesTo(storage)) {
            contents = eager_.writes[write].event <= node.event ? eager_.writes[write].values : contents;
        }
        return {node.layout, contents};
    }

    Tensor named(const Tensor& tensor, const std::string& name) {
        if (keepsTrace_) {
            engine_.name(tensor, Symbol(name));
        }
        return tensor;
    }

    Tensor declare(const JointNode& node) {
        engine_.setStack(node.stack);
        return named(engine_.input(eagerValue(node)), node.name);
    }

    /// One leaf for each gradient. It is the input's own tensor where there is one to match.
    std::vector<Tensor> declareInputs(Frame& frame) {
        std::unordered_map<StorageId, Tensor> byStorage;
        for (const JointNode& node : graph_.nodes) {
            if (node.kind == JointKind::Input) {
                byStorage.try_emplace(eager_.tensors[node.tensor].storage,
                                      frame[graph_.nodes.idOf(node).index].emplace_back(declare(node)));
            }
        }
        std::vector<Tensor> leaves;
        for (const GradientOutput& gradient : graph_.gradients) {
            const Array value = eager_.valueAt(gradient.leaf, gradient.event);
            Tensor leaf = std::exchange(byStorage[eager_.tensors[gradient.leaf].storage], {});
            leaves.push_back(leaf && leaf.layout() == value.layout() ? leaf : engine_.input(value));
            engine_.setRequiresGrad(leaves.back(), true);
        }
        return leaves;
    }

    Tensors runBothGraphs() {
        Frame frame(graph_.nodes.size());
        BackwardRequest request{.inputs = declareInputs(frame), .allowUnused = true};
        for (const JointId seed : graph_.seeds) {
            request.seeds.push_back(declare(graph_.nodes[seed]));
        }
        const StackId callStack = eager_.calls[graph_.call].stack;
        const auto forward = [&](const std::vector<bool>&) {
            runGraph(partition_.forward, forwardResults(partition_), frame);
            const Tensors saved = valuesOf(partition_.saved, frame);
            engine_.saveForBackward({saved.begin(), saved.end()});
            return Returned{valuesOf(graph_.roots, std::exchange(frame, {})), callStack};
        };
        const auto backward = [&](const Tensors&) {
            // A new frame: this graph has nothing but what was saved, and the seeds.
            Frame own(graph_.nodes.size());
            const Tensors saved = engine_.savedTensors();
            for (std::size_t i = 0; i < saved.size(); ++i) {
                own[partition_.saved[i].index] = {saved[i]};
            }
            for (std::size_t i = 0; i < graph_.seeds.size(); ++i) {
                own[graph_.seeds[i].index] = {request.seeds[i]};
            }
            runGraph(partition_.backward, backwardResults(partition_), own);
            return Returned{valuesOf(backwardResults(partition_), own), callStack};
        };
        engine_.setStack(callStack);
        const Tensors roots = engine_.applyFunction({Symbol("Compiled"), forward, backward},
                                                    {request.inputs.begin(), request.inputs.end()});
        request.roots.assign(roots.begin(), roots.end());
        return request.inputs.empty() ? Tensors() : engine_.grad(request);
    }

    static Tensors valuesOf(const std::vector<JointId>& nodes, const Frame& frame) {
        Tensors tensors;
        for (const JointId node : nodes) {
            tensors.push_back(frame[node.index].at(0));
        }
        return tensors;
    }

    void runGraph(const std::vector<JointId>& order, const std::vector<JointId>& results, Frame& frame) {
        const std::vector<std::ptrdiff_t> lastUse = lastUses(graph_, order, results);
        for (std::ptrdiff_t position = 0; position < std::ssize(order); ++position) {
            const JointNode& node = graph_.nodes[order[position]];
            engine_.setStack(node.stack);
            Tensors values = compute(node, frame);
            if (node.kind != JointKind::Tuple) {
                values = {named(inLayout(values.at(0), node.layout), node.name)};
            }
            frame[order[position].index] = std::move(values);
            for (const JointId input : node.inputs) {
                if (lastUse[input.index] == position) {
                    frame[input.index].clear();
                }
            }
        }
    }

    Tensors compute(const JointNode& node, const Frame& frame) {
        if (node.kind == JointKind::Element) {
            const bool isOpaque = graph_.nodes[node.inputs[0]].traits.isOpaque;
            return {isOpaque ? declare(node) : frame[node.inputs[0].index].at(node.element)};
        }
        Values arguments;
        for (const JointArgument& argument : node.arguments) {
            arguments.push_back(argument.map<Tensor>([&](JointId input) { return frame[input.index].at(0); }));
        }
        if (node.traits.isOpaque) {
            return {node.kind == JointKind::Tuple ? Tensor() : declare(node)};
        }
        const OpDef* op = engine_.registry().find(node.overload.str());
        if (op->inPlace && op->outOfPlace.empty()) {
            arguments[0] = engine_.call("clone", {arguments[0]})[0];
        } else if (op->inPlace) {
            op = engine_.registry().find(op->outOfPlace.str());
        }
        if (!node.traits.isRandom) {
            return engine_.call(*op, std::move(arguments));
        }
        const Scoped drawn(engine_.runtime().replacement, [&](std::size_t output, Array& result) {
            const Array recorded = eager_.valueAt(eager_.outputsOf(node.source)[output], node.event);
            result = recorded.hasValues() ? Array::empty(result) : Array::shapeOnly(result);
            copyInto(result, recorded);
        });
        return engine_.call(*op, std::move(arguments));
    }

    /// An in-place op keeps the type and strides of its target, which its out-of-place twin may not.
    Tensor inLayout(const Tensor& tensor, const Layout& wanted) {
        const Layout& layout = tensor.layout();
        bool fits = layout.dtype == wanted.dtype;
        for (std::size_t d = 0; fits && d < layout.sizes.size(); ++d) {
            fits = layout.sizes[d] <= 1 || layout.strides[d] == wanted.strides[d];
        }
        if (fits || wanted.hasInternalOverlap()) {
            return tensor;
        }
        return engine_.call(
            "copy_", {engine_.call("empty_strided", {wanted.sizes, wanted.strides, wanted.dtype})[0], tensor})[0];
    }

    void compare(const Tensors& gradients, Execution& execution) {
        bool isKnown = true;
        for (std::size_t i = 0; i < gradients.size(); ++i) {
            const GradientOutput& gradient = graph_.gradients[i];
            const Array eager = eager_.valueAt(gradient.eager, gradient.event);
            engine_.publish(gradient.name, gradients[i]);
            if (eager.hasValues() && gradients[i].hasValues()) {
                execution.gradientError = std::max(execution.gradientError, relativeError(gradients[i].array(), eager));
            } else {
                isKnown = false;
            }
        }
        if (isKnown || execution.gradientError > kTolerance) {
            execution.gradientsMatch = execution.gradientError <= kTolerance;
        }
    }

    const Partition& partition_;
    const JointGraph& graph_;
    const Trace& eager_;
    Engine engine_;
    bool keepsTrace_;
};

} // namespace

Execution execute(const Partition& partition, const EngineOptions& options) {
    return Runner(partition, options, true).run();
}

std::optional<bool> gradientsMatch(const Partition& partition, EngineOptions options) {
    options.historyBytes = 0;
    return Runner(partition, options, false).run().gradientsMatch;
}

} // namespace retrograde::partition
