// Checks every op's derivative against finite differences, and its shape rule against its kernel.

#include "core/ops/ops.h"
#include "core/ops/support/functional.h"
#include "tests/ops/samples.h"

#include <QTest>

#include <cmath>

using namespace retrograde;
using namespace retrograde::ops;
using namespace retrograde::test;

namespace {

constexpr double kStep = 1e-6;

/// A scalar that depends on every output. The square makes the incoming gradient depend on the inputs,
/// so that the second order covers that path too. Undefined if no output is floating.
Tensor lossOf(const Tensors& outputs) {
    SeededSampler weights;
    Tensor loss;
    for (const Tensor& output : outputs) {
        if (output && isFloating(output.dtype())) {
            const Tensor term = aten("sum", output * (weights.tensor(output.sizes()) + output * 0.25));
            loss = loss ? loss + term : term;
        }
    }
    return loss;
}

class GradientCheck {
public:
    GradientCheck(const OpDef& op, std::size_t sample) : op_(op) {
        SeededSampler sampler;
        arguments_ = op.samples[sample](sampler);
        points_ = floatingTensorsOf(arguments_);
        differentiable_ = differentiableAmong(op, arguments_);
    }

    /// Says what is wrong; empty if nothing is.
    QString run(int order) {
        const std::vector<Tensor> leaves = leavesAt(points_);
        const Tensors gradients = gradientsOf(objective(order, leaves), leaves, false);
        SeededSampler directions;
        for (std::size_t i = 0; i < gradients.size(); ++i) {
            if (!differentiable_[i]) {
                continue;
            }
            const Tensor direction = directions.tensor(points_[i].sizes(), 0.5, 1.5);
            const double derived = gradients[i] ? aten("sum", gradients[i] * direction).array().at(0) : 0;
            const double measured =
                (valueAt(order, i, direction * kStep) - valueAt(order, i, direction * -kStep)) / (2 * kStep);
            if (!(std::abs(derived - measured) <= 1e-5 * (1 + std::abs(measured)))) {
                return QString("order %1, tensor %2: the derivative gives %3, differences give %4")
                    .arg(order)
                    .arg(i)
                    .arg(derived)
                    .arg(measured);
            }
        }
        return {};
    }

    bool failedAsNotDifferentiable(const ModelError& error) {
        return engine_.trace().failures[error.failure].kind == FaultKind::NotDifferentiable;
    }

private:
    std::vector<Tensor> leavesAt(const std::vector<Tensor>& points) {
        std::vector<Tensor> leaves;
        leaves.reserve(points.size());
        for (std::size_t i = 0; i < points.size(); ++i) {
            leaves.push_back(engine_.input(points[i].array(), differentiable_[i]));
        }
        return leaves;
    }

    /// One for each leaf; none at all if the loss has no graph.
    Tensors gradientsOf(const Tensor& loss, const std::vector<Tensor>& leaves, bool createGraph) {
        if (!loss || !loss.requiresGrad()) {
            return {};
        }
        BackwardRequest request{.roots = {loss}, .createGraph = createGraph, .allowUnused = true};
        std::copy_if(leaves.begin(), leaves.end(), std::back_inserter(request.inputs),
                     std::mem_fn(&Tensor::requiresGrad));
        const Tensors found = engine_.grad(request);
        Tensors gradients;
        for (std::size_t i = 0, next = 0; i < leaves.size(); ++i) {
            gradients.push_back(differentiable_[i] ? found[next++] : Tensor());
        }
        return gradients;
    }

    Tensor objective(int order, const std::vector<Tensor>& leaves) {
        Values arguments = withFloatingTensors(arguments_, [&](const Tensor&, std::size_t i) { return leaves[i]; });
        Tensors outputs = callOnClones(engine_, op_, arguments);
        // Outputs that carry no gradient, such as a norm's statistics, still move with the inputs.
        outputs.erase(
            std::remove_if(outputs.begin(), outputs.end(), [](const Tensor& t) { return !t || !t.requiresGrad(); }),
            outputs.end());
        return order == 1 ? lossOf(outputs) : lossOf(gradientsOf(lossOf(outputs), leaves, true));
    }

    double valueAt(int order, std::size_t moved, const Tensor& shift) {
        std::vector<Tensor> points = points_;
        points[moved] = points[moved] + shift;
        return objective(order, leavesAt(points)).array().at(0);
    }

    Engine engine_;
    const OpDef& op_;
    Values arguments_;
    std::vector<Tensor> points_;
    std::vector<bool> differentiable_;
};

/// The layouts of the outputs and then of the gradients; none where a shape needs values.
std::optional<std::vector<Layout>> layoutsOf(const OpDef& op, std::size_t sample, bool shapesOnly) {
    Engine engine({.shapesOnly = shapesOnly});
    SeededSampler sampler;
    try {
        const Values given = op.samples[sample](sampler);
        const std::vector<bool> differentiable = differentiableAmong(op, given);
        Values arguments = withFloatingTensors(
            given, [&](const Tensor& t, std::size_t i) { return engine.input(t.array(), differentiable[i]); });
        const std::vector<Tensor> leaves = floatingTensorsOf(arguments);
        Tensors results = callOnClones(engine, op, arguments);
        if (const Tensor loss = lossOf(results); loss && loss.requiresGrad()) {
            engine.backward({.roots = {loss}});
            std::transform(leaves.begin(), leaves.end(), std::back_inserter(results),
                           [&](const Tensor& leaf) { return engine.gradOf(leaf); });
        }
        std::vector<Layout> layouts;
        for (const Tensor& result : results) {
            layouts.push_back(result ? result.layout() : Layout());
        }
        return layouts;
    } catch (const NeedsValues&) {
        return std::nullopt;
    } catch (const ModelError& error) {
        if (engine.trace().failures[error.failure].kind != FaultKind::NotDifferentiable) {
            throw;
        }
        return std::vector<Layout>();
    }
}

void addSampleRows() {
    QTest::addColumn<QString>("overload");
    QTest::addColumn<int>("sample");
    for (const OpDef& op : builtinOps().all()) {
        for (int i = 0; i < std::ssize(op.samples); ++i) {
            QTest::addRow("%s/%d", op.schema.overload.str().c_str(), i)
                << QString::fromStdString(op.schema.overload.str()) << i;
        }
    }
}

} // namespace

class TestOpGradients : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyDifferentiableOpHasASample() {
        // These need complex, symmetric or otherwise special arguments. test_recorded_ops.py has their gradients.
        const QStringList recordedOnly = QString("view_as_real view_as_complex _conj _conj_physical conj_physical_ "
                                                 "complex polar _fft_c2c _fft_r2c _fft_c2r "
                                                 "cholesky linalg_cholesky_ex cholesky_solve cholesky_inverse "
                                                 "_linalg_eigh _ctc_loss _embedding_bag _grouped_mm mkldnn_rnn_layer")
                                             .split(' ');
        QStringList missing;
        for (const OpDef& op : builtinOps().all()) {
            // A fused backward op is checked through the second derivative of its forward op, whose results it needs.
            const bool isBackward = op.schema.name.ends_with("_backward") || op.schema.name.ends_with("_gradients");
            if (op.derivative && op.samples.empty() && !isBackward &&
                !recordedOnly.contains(QString::fromStdString(op.schema.name))) {
                missing << QString::fromStdString(op.schema.overload.str());
            }
        }
        QCOMPARE(missing.join(' '), QString());
    }

    void derivativesMatchFiniteDifferences_data() { addSampleRows(); }
    void derivativesMatchFiniteDifferences() {
        QFETCH(QString, overload);
        QFETCH(int, sample);
        if (overload.startsWith("normal.")) {
            return; // PyTorch defines the gradient of a draw as 0, though the draw moves with its mean.
        }
        const OpDef& op = *builtinOps().find(overload.toStdString());
        GradientCheck check(op, sample);
        for (const int order : {1, 2}) {
            try {
                const QString fault = check.run(order);
                QVERIFY2(fault.isEmpty(), qPrintable(fault));
            } catch (const ModelError& error) {
                QVERIFY2(check.failedAsNotDifferentiable(error) && (order == 2 || !op.derivative), error.what());
            } catch (const Unsupported& error) {
                QVERIFY2(order == 2, error.what());
            }
        }
    }

    void shapesAloneGiveTheSameLayouts_data() { addSampleRows(); }
    void shapesAloneGiveTheSameLayouts() {
        QFETCH(QString, overload);
        QFETCH(int, sample);
        const OpDef& op = *builtinOps().find(overload.toStdString());
        static const QStringList needValues{
            "index",         "index_put",    "index_put_",        "masked_select", "nonzero",
            "nonzero_numpy", "where",        "repeat_interleave", "argwhere",      "bincount",
            "tril_indices",  "triu_indices", "_unique2",          "unique_dim",    "unique_consecutive"};
        if (const auto layouts = layoutsOf(op, sample, true)) {
            QVERIFY(layouts == layoutsOf(op, sample, false));
        } else {
            QVERIFY(needValues.contains(QString::fromStdString(op.schema.name)));
        }
    }
};

QTEST_APPLESS_MAIN(TestOpGradients)
#include "tst_op_gradients.moc"
