// Runs every op's samples, and variants of them, and has against_pytorch.py do the same under PyTorch.

#include "core/ops/ops.h"
#include "core/ops/support/definition.h"
#include "tests/ops/samples.h"
#include "tests/support/processes.h"

#include <QFile>
#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <QTest>

#include <cmath>
#include <set>

using namespace retrograde;
using namespace retrograde::ops;
using namespace retrograde::test;

namespace {

/// Turns the i-th floating tensor of a sample into the one that a variant uses.
using Variation = Array (*)(const Array& array, std::size_t i);

Array withValues(const Array& array, DType dtype, const std::function<double(double, std::size_t)>& convert) {
    std::vector<double> values = array.toDoubles();
    for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = convert(values[i], i);
    }
    return Array::fromDoubles(array.sizes, dtype, values);
}

Array unchanged(const Array& array, std::size_t) {
    return array;
}

Array columnMajor(const Array& array, std::size_t) {
    const Shape strides = contiguousStrides(Shape(array.sizes.rbegin(), array.sizes.rend()));
    Array result = Array::empty({array.sizes, Shape(strides.rbegin(), strides.rend()), 0, array.dtype});
    copyInto(result, array);
    return result;
}

Array special(const Array& array, std::size_t tensor) {
    const double values[] = {0, INFINITY, 1, NAN, -INFINITY, -1, 0, 2};
    return withValues(array, DType::Float32, [&](double, std::size_t i) { return values[(i * (tensor + 1)) % 8]; });
}

Array withoutElements(const Array& array, std::size_t) {
    Shape sizes = array.sizes;
    if (sizes.empty()) {
        return array;
    }
    sizes[0] = 0;
    return Array::empty(sizes, array.dtype);
}

enum class Needs : std::uint8_t { All, First, Last };

struct Variant {
    const char* name;
    Variation vary;
    Needs needs = Needs::All;
};

const Variant kVariants[] = {
    {"plain", unchanged},
    {"first-needs-grad", unchanged, Needs::First},
    {"last-needs-grad", unchanged, Needs::Last},
    {"float32", [](const Array& a, std::size_t) { return a.packed(DType::Float32); }},
    {"column-major", columnMajor},
    {"first-column-major", [](const Array& a, std::size_t i) { return i == 0 ? columnMajor(a, i) : a; }},
    {"first-float32", [](const Array& a, std::size_t i) { return i == 0 ? a.packed(DType::Float32) : a; }},
    {"bfloat16", [](const Array& a, std::size_t) { return a.packed(DType::BFloat16); }},
    {"int32",
     [](const Array& a, std::size_t) {
         return withValues(a, DType::Int32, [](double x, std::size_t) { return std::ceil(3 * x); });
     }},
    {"ties",
     [](const Array& a, std::size_t) {
         return withValues(a, a.dtype, [](double x, std::size_t) { return std::trunc(x) + 0.0; });
     }},
    {"special", special},
    {"no-dims", [](const Array& a, std::size_t) { return a.numel() == 0 ? a : Array::full({}, a.dtype, a.at(0)); }},
    {"no-elements", withoutElements},
};

QString text(std::string_view view) {
    return QString::fromUtf8(view);
}

QJsonValue number(double value) {
    return std::isfinite(value) ? QJsonValue(value) : QJsonValue(QString::number(value));
}

QJsonArray integers(const Shape& shape) {
    QJsonArray list;
    for (const qint64 item : shape) {
        list << item;
    }
    return list;
}

QJsonValue describe(const Tensor& tensor) {
    if (!tensor) {
        return {};
    }
    if (!tensor.hasValues()) {
        return "workspace";
    }
    QJsonArray values;
    for (const double value : tensor.array().toDoubles()) {
        values << number(value);
    }
    return QJsonObject{{"dtype", text(dtypeName(tensor.dtype()))},
                       {"shape", integers(tensor.sizes())},
                       {"strides", integers(tensor.strides())},
                       {"requires_grad", tensor.requiresGrad()},
                       {"is_view", tensor.isView()},
                       {"version", qint64(tensor.version())},
                       {"values", values}};
}

template <class List>
QJsonArray describeAll(const List& tensors) {
    QJsonArray list;
    for (const Tensor& tensor : tensors) {
        list << describe(tensor);
    }
    return list;
}

QJsonValue describe(const Value& value) {
    if (value.isNone() || value.isTensor()) {
        return describe(value.tensor());
    }
    if (value.isTensorList()) {
        return describeAll(value.tensors());
    }
    if (value.is<double>()) {
        return QJsonObject{{"float", number(value.real())}};
    }
    if (value.is<Value::Reals>()) {
        QJsonArray list;
        for (const double item : value.reals()) {
            list << describe(Value(item));
        }
        return list;
    }
    if (value.isNumber()) {
        return value.is<bool>() ? QJsonValue(value.boolean()) : QJsonValue(qint64(value.integer()));
    }
    if (value.is<DType>()) {
        return QJsonObject{{"torch", text(dtypeName(value.dtype()))}};
    }
    return value.is<std::string>() ? QJsonValue(text(value.string())) : QJsonValue(integers(value.shape()));
}

/// Each node that the tensors reach, depth first, as "Name(slots) -> next nodes".
QJsonArray graphOf(Engine& engine, const Tensors& tensors) {
    std::vector<NodeId> pending;
    for (const Tensor& tensor : tensors) {
        pending.push_back(tensor && engine.gradFn(tensor) ? engine.gradFn(tensor)->id : NodeId());
    }
    const Trace& trace = engine.trace();
    std::set<NodeId> seen{NodeId()};
    QJsonArray lines;
    while (!pending.empty()) {
        const NodeId node = pending.back();
        pending.pop_back();
        if (!seen.insert(node).second) {
            continue;
        }
        QStringList saved;
        for (const SlotRecord& slot : trace.slots) {
            if (slot.node == node) {
                saved << text(slot.name.str());
            }
        }
        saved.sort();
        QStringList next;
        for (const EdgeRecord& edge : trace.edgesOf(node)) {
            next << (edge.node ? text(trace.nodes[edge.node].name.str()) : "None");
            pending.push_back(edge.node);
        }
        lines << QString("%1(%2) -> %3").arg(text(trace.nodes[node].name.str()), saved.join(' '), next.join(' '));
    }
    return lines;
}

void observeBackward(Engine& engine, const Tensors& outputs, const std::vector<Tensor>& leaves, bool createGraph,
                     QJsonObject& seen) {
    BackwardRequest request{.createGraph = createGraph, .allowUnused = true};
    SeededSampler sampler;
    for (const Tensor& output : outputs) {
        if (output && output.requiresGrad()) {
            request.roots.push_back(output);
            request.seeds.push_back(
                engine.input(sampler.tensor(output.sizes()).array().packed(output.dtype()), createGraph));
        }
    }
    std::copy_if(leaves.begin(), leaves.end(), std::back_inserter(request.inputs), std::mem_fn(&Tensor::requiresGrad));
    if (!request.roots.empty()) {
        seen["seeds"] = describeAll(request.seeds);
        const Tensors gradients = engine.grad(request);
        seen["gradients"] = describeAll(gradients);
        seen["gradient_graph"] = graphOf(engine, gradients);
    }
}

/// Empty if the variant does not apply to the sample.
QJsonObject observe(const OpDef& op, std::size_t sample, const Variant& variant) {
    Engine engine;
    SeededSampler sampler;
    const Values given = op.samples[sample](sampler);
    const std::vector<bool> differentiable = differentiableAmong(op, given);
    const bool isPlain = &variant == kVariants;
    if (!isPlain &&
        differentiable.size() <
            (std::string_view(variant.name).starts_with("first") || variant.needs == Needs::Last ? 2U : 1U)) {
        return {};
    }
    Values arguments = withFloatingTensors(given, [&](const Tensor& tensor, std::size_t i) {
        const Array array = variant.vary(tensor.array(), i);
        const bool chosen =
            variant.needs == Needs::All || i == (variant.needs == Needs::First ? 0 : differentiable.size() - 1);
        return engine.input(array, chosen && differentiable[i] && isFloating(array.dtype));
    });
    const std::vector<Tensor> leaves = floatingTensorsOf(arguments);
    QJsonArray described;
    for (const Value& argument : arguments) {
        described << describe(argument);
    }
    QJsonObject seen{{"overload", text(op.schema.overload.str())},
                     {"sample", qint64(sample)},
                     {"variant", variant.name},
                     {"arguments", described},
                     {"writes_first", writesFirstArgument(op)}};
    try {
        const Tensors outputs = callOnClones(engine, op, arguments);
        seen["outputs"] = describeAll(outputs);
        seen["afterwards"] = describeAll(floatingTensorsOf(arguments));
        seen["graph"] = graphOf(engine, outputs);
        observeBackward(engine, outputs, leaves, isPlain, seen);
    } catch (const ModelError& error) {
        seen["error"] = QString::fromUtf8(error.what());
    } catch (const Unsupported& error) {
        seen["unsupported"] = QString::fromUtf8(error.what());
    }
    return seen;
}

QJsonObject describeSchema(const OpDef& op) {
    QJsonArray parameters;
    for (const Parameter& parameter : op.schema.parameters) {
        QJsonObject entry{
            {"name", text(parameter.name)}, {"keyword_only", parameter.keywordOnly}, {"optional", parameter.optional}};
        if (parameter.defaultValue) {
            entry["default"] = describe(*parameter.defaultValue);
        }
        parameters << entry;
    }
    return {
        {"overload", text(op.schema.overload.str())}, {"parameters", parameters}, {"composite", bool(op.composite)}};
}

/// The op with its calls from further_calls.txt as more samples.
OpDef withFurtherCalls(OpDef op) {
    static const QList<QByteArray> lines = [] {
        QFile file("tests/ops/further_calls.txt");
        if (!file.open(QIODevice::ReadOnly)) {
            qFatal("cannot read %s", qPrintable(file.fileName()));
        }
        return file.readAll().split('\n');
    }();
    const QByteArray prefix = QByteArray::fromStdString(op.schema.overload.str() + ": ");
    for (const QByteArray& line : lines) {
        if (line.startsWith(prefix)) {
            op.samples.push_back(arguments(line.sliced(prefix.size()).toStdString()));
        }
    }
    return op;
}

} // namespace

class TestOpsAgainstPyTorch : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everySampleAgrees() {
        RETROGRADE_REQUIRE_PYTHON();
        // To look at a few ops: RETROGRADE_OPS="add.Tensor relu".
        const QStringList wanted = qEnvironmentVariable("RETROGRADE_OPS").split(' ', Qt::SkipEmptyParts);
        QByteArray lines;
        const auto write = [&](const QJsonObject& row) {
            lines += row.isEmpty() ? "" : QJsonDocument(row).toJson(QJsonDocument::Compact) + '\n';
        };
        for (const OpDef& defined : builtinOps().all()) {
            const OpDef op = withFurtherCalls(defined);
            if (!wanted.isEmpty() && !wanted.contains(text(op.schema.overload.str()))) {
                continue;
            }
            write(describeSchema(op));
            // tests/devices compares the ops that only a GPU has.
            for (std::size_t sample = 0; sample < op.samples.size() && !op.has(kDeviceOnly); ++sample) {
                for (const Variant& variant : kVariants) {
                    write(observe(op, sample, variant));
                }
            }
        }
        const ProcessResult result = runPython({"tests/ops/against_pytorch.py"}, {.input = lines});
        std::fputs(result.out.constData(), stdout);
        QVERIFY2(result.status == 0, result.err.constData());
    }
};

QTEST_APPLESS_MAIN(TestOpsAgainstPyTorch)
#include "tst_ops_against_pytorch.moc"
