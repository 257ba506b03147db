#include "core/load/exported/exported.h"

#include "core/load/exported/file_kind.h"
#include "core/load/exported/inputs.h"
#include "core/load/exported/onnx/onnx_model.h"
#include "core/load/exported/pt2/pt2_model.h"
#include "core/load/input_error.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

using namespace exported;

std::unique_ptr<Model> readModel(const std::string& path, const Limits& limits) {
    return formatOf(path, limits) == Format::Pt2 ? readPt2(path, limits) : readOnnx(path, limits);
}

template <class Work>
auto reportingFaultsOf(const std::string& path, Work work) {
    try {
        return work();
    } catch (const LimitExceeded& refusal) {
        throw InputError(path, refusal);
    } catch (const Refusal& refusal) {
        throw InputError(path, refusal.what());
    } catch (const OpError& fault) {
        // The engine turns the model's own faults into ModelError, so this one comes from reading the file.
        throw InputError(path, fmt::format("is not a valid model: {}", fault.what()));
    }
}

std::string outputName(std::size_t position) {
    return fmt::format("output_{}", position);
}

std::optional<std::size_t> chosenOutput(const ModelInterface& interface, const std::string& loss) {
    if (loss.empty()) {
        return std::nullopt;
    }
    const std::vector<std::string>& names = interface.outputs;
    if (const auto own = std::find(names.begin(), names.end(), loss); own != names.end()) {
        return own - names.begin();
    }
    for (std::size_t i = 0; i < names.size(); ++i) {
        if (loss == outputName(i) || loss == std::to_string(i)) {
            return i;
        }
    }
    throw Refusal(
        fmt::format("--loss: there is no output '{}'; the model's outputs are {}", loss, commaSeparated(names)));
}

/// One forward and backward of a model.
class TrainingStep {
public:
    TrainingStep(Model& model, const std::string& path, const RunOptions& options, const std::vector<Weight>& weights)
        : model_(model), weights_(weights), loss_(chosenOutput(model.interface, options.loss)), engine_(options) {
        lossLine_ = model.listing.add(loss_ ? fmt::format("loss = {}.sum()", outputName(*loss_))
                                            : "loss = sum(output.sum() for output in floating_outputs)");
        model.listing.add("loss.backward()");
        listing_ = engine_.sources().addFile(path, model.listing.text());
    }

    std::shared_ptr<Trace> run(const std::vector<Array>& inputs) {
        FailureId fatal;
        try {
            moveTo(1);
            declareWeights();
            declareInputs(inputs);
            outputs_ = model_.forward(engine_, listing_, weightTensors_, inputs_);
            differentiate();
        } catch (const ModelError& error) {
            fatal = error.failure;
        }
        publish();
        return engine_.finish(fatal);
    }

private:
    void moveTo(int line) {
        engine_.setStack(engine_.sources().intern(
            {.file = listing_, .span = {.line = line, .endLine = line}, .function = Symbol("<model>")}));
    }

    void declareWeights() {
        for (const Weight& weight : weights_) {
            weightTensors_.push_back(engine_.input(weight.values, weight.requiresGrad));
            engine_.name(weightTensors_.back(), Symbol(weight.names.front()), weight.isParameter);
        }
    }

    void declareInputs(const std::vector<Array>& arrays) {
        const bool isFrozen = std::none_of(weights_.begin(), weights_.end(), std::mem_fn(&Weight::requiresGrad));
        std::vector<std::string> madeUp;
        for (std::size_t i = 0; i < arrays.size(); ++i) {
            const DeclaredInput& input = model_.interface.inputs[i];
            inputs_.push_back(arrays[i].hasValues() ? engine_.input(arrays[i]) : madeUpInput(input, arrays[i].sizes));
            engine_.name(inputs_.back(), Symbol(input.name));
            if (isFrozen && isDifferentiable(input.dtype)) {
                engine_.setRequiresGrad(inputs_.back(), true);
            }
            if (!arrays[i].hasValues()) {
                madeUp.push_back(fmt::format("{} {}", input.name, shapeText(arrays[i].sizes)));
            }
        }
        if (!madeUp.empty() && !engine_.options().shapesOnly) {
            model_.remarks.push_back(
                fmt::format("The values of {} are made up; give real ones with --inputs.", commaSeparated(madeUp)));
        }
        if (isFrozen) {
            model_.remarks.emplace_back("No parameter needs a gradient, so the gradients are those of the inputs.");
        }
    }

    void differentiate() {
        moveTo(lossLine_);
        const auto needsGradient = [](const Tensor& tensor) { return tensor && tensor.requiresGrad(); };
        // With parameters, an output that needs no gradient is cut off from them, and backward must say so.
        const bool mayDifferentiate =
            loss_ || std::ranges::any_of(weightTensors_, needsGradient) || std::ranges::any_of(outputs_, needsGradient);
        Tensor loss;
        for (std::size_t i = 0; i < outputs_.size(); ++i) {
            if (outputs_[i]) {
                engine_.name(outputs_[i], Symbol(outputName(i)));
            }
            if (mayDifferentiate && outputs_[i] && isDifferentiable(outputs_[i].dtype()) && loss_.value_or(i) == i) {
                const Tensor total =
                    call("sum", {isComplex(outputs_[i].dtype()) ? call("abs", {outputs_[i]}) : outputs_[i]});
                loss = loss ? call("add.Tensor", {loss, total}) : total;
            }
        }
        if (!loss && loss_) {
            throw Refusal(fmt::format("--loss: {} is not a floating tensor", model_.interface.outputs[*loss_]));
        }
        if (!loss) {
            model_.remarks.emplace_back("No output has a gradient, so only the forward ran.");
            return;
        }
        engine_.name(loss, Symbol("loss"));
        moveTo(lossLine_ + 1);
        engine_.backward({.roots = {loss}});
    }

    void publish() {
        for (std::size_t i = 0; i < weightTensors_.size(); ++i) {
            for (const std::string& name : weights_[i].names) {
                if (weights_[i].isParameter) {
                    engine_.publish(name, weightTensors_[i]);
                }
            }
        }
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            if (inputs_[i].requiresGrad()) {
                engine_.publish(model_.interface.inputs[i].name, inputs_[i]);
            }
        }
        for (std::size_t i = 0; i < outputs_.size(); ++i) {
            if (outputs_[i]) {
                engine_.publish(outputName(i), outputs_[i]);
            }
        }
    }

    Model& model_;
    const std::vector<Weight>& weights_;
    std::optional<std::size_t> loss_;
    int lossLine_ = 0;
    FileId listing_;
    // The tensors come after their engine, so that they die before it.
    Engine engine_;
    std::vector<Tensor> weightTensors_;
    std::vector<Tensor> inputs_;
    std::vector<Tensor> outputs_;
};

} // namespace

ModelInterface describeExported(const std::string& path, const Limits& limits) {
    return reportingFaultsOf(path, [&] { return readModel(path, limits)->interface; });
}

std::shared_ptr<Trace> runExported(const std::string& path, const RunOptions& options) {
    return reportingFaultsOf(path, [&] {
        const MemoryLimit limit(options.limits.tensorBytes);
        const std::unique_ptr<Model> model = readModel(path, options.limits);
        const std::vector<Array> inputs = chooseInputs(model->interface, options);
        const std::vector<Weight> weights = model->readWeights(!options.shapesOnly);
        RunOptions actual = options;
        actual.shapesOnly |= std::any_of(weights.begin(), weights.end(),
                                         [](const Weight& weight) { return !weight.values.hasValues(); });

        std::shared_ptr<Trace> trace = TrainingStep(*model, path, actual, weights).run(inputs);
        trace->inputKind = InputKind::Exported;
        trace->path = path;
        trace->versions = model->versions;
        trace->remarks.insert(trace->remarks.begin(), model->remarks.begin(), model->remarks.end());
        return trace;
    });
}

} // namespace retrograde
