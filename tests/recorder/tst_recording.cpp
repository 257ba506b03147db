#include "core/autograd/op.h"
#include "core/engine/replay.h"
#include "core/load/recording/recording.h"
#include "core/ops/ops.h"
#include "core/trace/gap_kind.h"

#include <QFile>
#include <QTest>

#include <set>

using namespace retrograde;

namespace {

constexpr const char* kVersion1 = "tests/recorder/version1.rgz";
constexpr char kEngineOps[] = "app/recorder/retrograde/pytorch/engine_ops.txt";

/// Replays the stored recording with one of the engine's ops changed.
std::shared_ptr<Trace> replayWith(std::string_view overload, const std::function<void(OpDef&)>& change) {
    OpDef op = *builtinOps().find(overload);
    change(op);
    Registry overrides;
    overrides.add(std::move(op));
    return replayChecked(readRecording(kVersion1).program, {}, {.overrides = &overrides});
}

ReplayCheck checkOf(const Trace& trace) {
    return trace.replay.value_or(ReplayCheck{.agrees = false, .firstDifference = "there was no check"});
}

int lineOf(const Trace& trace, StackId stack) {
    return trace.sources().frame(trace.sources().userFrame(stack)).span.line;
}

} // namespace

class RecordingTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void version1StillReads() {
        const auto trace = runRecording(kVersion1, {});
        const ReplayCheck check = checkOf(*trace);
        QVERIFY2(check.agrees, check.firstDifference.c_str());
        QVERIFY(check.gradientError.value_or(1) < 1e-5);
        QVERIFY(check.opaqueOps.empty());
        QVERIFY(trace->fatalFailure());
        const Failure& failure = trace->failures[trace->fatalFailure()];
        QCOMPARE(failure.kind, FaultKind::SavedTensorModified);
        QCOMPARE(trace->nodes[failure.node].name.str(), "CosBackward0");
        QCOMPARE(lineOf(*trace, failure.stack), 25);
        QCOMPARE(trace->tensors[failure.tensor].name.str(), "hidden");
    }

    void plainReplayRunsOpaqueOpsToo() {
        const auto trace = replay(readRecording(kVersion1).program, {});
        QVERIFY(!trace->replay);
        QVERIFY(trace->fatalFailure());
        QCOMPARE(trace->failures[trace->fatalFailure()].kind, FaultKind::SavedTensorModified);
    }

    void wrongDerivativeRaisesGradientError() {
        const auto trace = replayWith("sum", [](OpDef& op) {
            op.derivative = [](NodeCall& node) {
                node.give("self", call("expand", {call("mul.Tensor", {node.grad(), 1.5}), node.sizes("self")}));
            };
        });
        QVERIFY(checkOf(*trace).agrees);
        QVERIFY(checkOf(*trace).gradientError.value_or(0) > 0.1);
        QCOMPARE(std::ranges::count(trace->gaps, GapKind::GradientsDiffer, &Gap::kind), 1);
    }

    void wrongSlotClearsAgreesAndTheVerdictStillComes() {
        const auto trace = replayWith("cos", [](OpDef& op) {
            op.slots = {{Symbol("result"), 0, true}};
            op.derivative = [](NodeCall& node) { node.give("self", node.grad()); };
        });
        const ReplayCheck check = checkOf(*trace);
        QVERIFY(!check.agrees);
        QCOMPARE(check.firstDifference, "CosBackward0 saves self under PyTorch, and result in the engine");
        QCOMPARE(lineOf(*trace, check.firstDifferenceAt), 21);
        QVERIFY(trace->fatalFailure());
        QCOMPARE(trace->failures[trace->fatalFailure()].kind, FaultKind::SavedTensorModified);
    }

    void wrongNodeNameGivesWayToPyTorchs() {
        const auto trace = replayWith("cos", [](OpDef& op) { op.node = Symbol("OtherBackward0"); });
        QVERIFY(!checkOf(*trace).agrees);
        QCOMPARE(trace->nodes[trace->failures[trace->fatalFailure()].node].name.str(), "CosBackward0");
    }

    void unsupportedDerivativeMakesTheOpOpaque() {
        const auto trace = replayWith(
            "cos", [](OpDef& op) { op.derivative = [](NodeCall&) { throw Unsupported("not for these arguments"); }; });
        QCOMPARE(checkOf(*trace).opaqueOps, std::vector<std::string>{"cos"});
        QCOMPARE(trace->failures[trace->fatalFailure()].kind, FaultKind::SavedTensorModified);
    }

    /// The recorder leaves out the results of the ops on its list, so the engine must have them all.
    /// RETROGRADE_UPDATE=1 rewrites the list.
    void engineHasEveryOpOnTheRecordersList() {
        const auto entryOf = [](const OpDef& op) {
            return op.schema.overload.str() + (op.complexForward || op.view ? " complex" : "") +
                   (op.has(kUnstable) ? " unstable" : "");
        };
        QFile list(kEngineOps);
        if (qEnvironmentVariableIsSet("RETROGRADE_UPDATE")) {
            std::set<std::string> names;
            for (const OpDef& op : builtinOps().all()) {
                if (!op.schema.name.ends_with("_gradients")) {
                    names.insert(entryOf(op));
                }
            }
            QVERIFY(list.open(QIODevice::WriteOnly));
            for (const std::string& name : names) {
                list.write((name + "\n").c_str());
            }
            list.close();
        }
        QVERIFY(list.open(QIODevice::ReadOnly));
        const QList<QByteArray> names = list.readAll().trimmed().split('\n');
        QVERIFY(names.size() > 500);
        for (const QByteArray& name : names) {
            const OpDef* op = builtinOps().find(name.split(' ').front().toStdString());
            QVERIFY2(op && entryOf(*op) == name.toStdString(), name.constData());
        }
    }
};

QTEST_GUILESS_MAIN(RecordingTest)
#include "tst_recording.moc"
