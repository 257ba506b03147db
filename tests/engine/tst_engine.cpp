#include "core/engine/engine.h"
#include "core/engine/replay.h"
#include "core/load/load.h"

#include <QDirIterator>
#include <QTest>

using namespace retrograde;

namespace {

TracePtr run(const std::string& body, const RunOptions& options = {}) {
    return runSource("model.py", "import torch\n" + body, options);
}

const NamedTensor& variable(const Trace& trace, std::string_view name) {
    for (const NamedTensor& named : trace.variables) {
        if (named.name == name) {
            return named;
        }
    }
    throw std::out_of_range(std::string(name));
}

/// What must not depend on whether a run has values, or is a replay.
QStringList structureOf(const Trace& trace) {
    QStringList lines;
    for (const RunRecord& ran : trace.runs) {
        lines << QString::fromStdString(trace.nodes[ran.node].name.str());
    }
    for (const SlotRecord& slot : trace.slots) {
        lines << QString::fromStdString(slot.name.str() + shapeText(trace.layoutOf(slot.tensor).sizes) +
                                        std::to_string(slot.version));
    }
    if (const FailureId fatal = trace.fatalFailure()) {
        lines << QString::number(static_cast<int>(trace.failures[fatal].kind))
              << QString::number(trace.failures[fatal].stack.index);
    }
    return lines;
}

std::vector<std::vector<std::byte>> accumulatedGradients(const Trace& trace) {
    std::vector<std::vector<std::byte>> gradients;
    for (const RunRecord& ran : trace.runs) {
        if (ran.accumulated) {
            gradients.push_back(trace.valueAt(ran.accumulated, ran.end).toBytes());
        }
    }
    return gradients;
}

} // namespace

class EngineTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aReplayRepeatsTheRun_data() {
        QTest::addColumn<QString>("path");
        for (QDirIterator files("tests/cases/semantics", {"*.py"}, QDir::Files, QDirIterator::Subdirectories);
             files.hasNext();) {
            const QString path = files.next();
            QTest::newRow(qPrintable(files.fileName())) << path;
        }
    }

    void aReplayRepeatsTheRun() {
        QFETCH(QString, path);
        const TracePtr first = runFile(path.toStdString());
        // Another seed shows that random numbers come from the program.
        const TracePtr second = replay(first->program, {.seed = 99});
        QVERIFY(!second->incomplete);
        QCOMPARE(structureOf(*second), structureOf(*first));
        QVERIFY(accumulatedGradients(*second) == accumulatedGradients(*first));
        QCOMPARE(structureOf(*replay(first->program, {.shapesOnly = true})), structureOf(*first));
        for (std::size_t step = 1; step < first->steps.size(); ++step) {
            QVERIFY(first->steps[StepId(step - 1)].event < first->steps[StepId(step)].event);
        }
    }

    void aCaughtErrorIsCaughtInTheReplayToo() {
        const TracePtr first =
            run("x = torch.ones(2, requires_grad=True)\n"
                "try:\n    (x * 2).backward()\nexcept RuntimeError:\n    (x * 3).sum().backward()\n");
        const TracePtr second = replay(first->program, {});
        QCOMPARE(second->failures.size(), 1U);
        QVERIFY(!second->fatalFailure());
        QCOMPARE(variable(*second, "x").gradValues.toDoubles(), (std::vector<double>{3, 3}));
    }

    void oldValuesStayInTheTrace() {
        const TracePtr trace = run("x = torch.zeros(3)\nv = x[1:]\nv += 1\nx.mul_(5)\n");
        const TensorId x = variable(*trace, "x").tensor;
        const auto writes = trace->writesTo(trace->tensors[x].storage);
        QCOMPARE(writes.size(), 2U);
        QCOMPARE(trace->valueAt(x, trace->tensors[x].born).toDoubles(), (std::vector<double>{0, 0, 0}));
        QCOMPARE(trace->valueAt(x, trace->writes[writes[0]].event).toDoubles(), (std::vector<double>{0, 1, 1}));
        QCOMPARE(trace->valueAt(x, trace->lastEvent).toDoubles(), (std::vector<double>{0, 5, 5}));
        QCOMPARE(trace->versionAt(x, trace->writes[writes[0]].event), 1);
    }

    void theOldestValuesGoWhenTheBudgetIsSpent() {
        RunOptions options;
        options.historyBytes = 10'000;
        const TracePtr trace = run("x = torch.zeros(1000)\nfor i in range(9):\n    x += 1\n", options);
        const TensorId x = variable(*trace, "x").tensor;
        const auto writes = trace->writesTo(trace->tensors[x].storage);
        QVERIFY(!trace->valueAt(x, trace->writes[writes[0]].event).hasValues());
        QCOMPARE(trace->valueAt(x, trace->writes[writes[7]].event).at(0), 8.0);
    }

    void deathsAreRecorded() {
        const TracePtr trace = run("x = torch.ones(2, requires_grad=True)\ny = x.exp()\nz = x.sin()\ndel y\n");
        for (const NodeRecord& node : trace->nodes) {
            QCOMPARE(static_cast<bool>(node.died), node.name == "ExpBackward0");
        }
    }

    void aMillionNodesOverflowNoStack() {
        constexpr int kLength = 1'000'000;
        Engine engine({.shapesOnly = true});
        const Tensor leaf = engine.input(Array::zeros({}, DType::Float32), true);
        Tensor tip = leaf;
        for (int i = 0; i < kLength; ++i) {
            tip = call("neg", {tip});
        }
        engine.backward({.roots = {tip}});
        tip = {};
        const TracePtr trace = engine.finish();
        QCOMPARE(trace->runs.size(), kLength + 1U);
        QVERIFY(trace->nodes.front().died);
    }

    void aRunStopsWhenCancelledOrTooLong() {
        EngineOptions options{.progress = std::make_shared<Progress>()};
        options.limits.ops = 2;
        {
            const Engine engine(options);
            const Tensor x = call("neg", {call("zeros", {Shape{1}})});
            QCOMPARE(options.progress->opsDone.load(), 2);
            QVERIFY_THROWS_EXCEPTION(LimitExceeded, call("neg", {x}));
        }
        options.progress->cancelled = true;
        const Engine engine(options);
        QVERIFY_THROWS_EXCEPTION(Cancelled, call("zeros", {Shape{1}}));
    }
};

QTEST_APPLESS_MAIN(EngineTest)
#include "tst_engine.moc"
