#include "core/load/load.h"
#include "core/trace/iterations.h"
#include "core/trace/state.h"
#include "core/trace/timeline.h"

#include <QDirIterator>
#include <QTest>

#include <map>

using namespace retrograde;

namespace {

constexpr char kPath[] = "m.py";

constexpr char kOverwritten[] = R"(import torch
x = torch.ones(4, requires_grad=True)
y = x.exp()
z = y * y
y.detach()[:2].add_(1)
y.data.mul_(2)
z.sum().backward()
)";

constexpr char kReentrant[] = R"(import torch
leaf = torch.ones(2, requires_grad=True)
inner = leaf.sin()
class Outer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()
    @staticmethod
    def backward(ctx, grad):
        inner.backward(grad)
        return grad
def head(y):
    return y.cos().sum()
x = torch.ones(2, requires_grad=True)
loss = head(Outer.apply(x))
loss.backward()
done = x.grad.neg()
)";

constexpr char kNonFinite[] = R"(import torch
x = torch.tensor([0.0, 1.0], requires_grad=True)
y = x.log()
torch.where(x > 0, y, 0.0).sum().backward()
)";

QString nameOf(const Trace& trace, StepId id) {
    const Step& step = trace.steps[id];
    switch (step.kind) {
    case StepKind::Op:
        return QString::fromStdString(trace.ops[OpId(step.subject)].name.str()).section(u'.', 0, 0);
    case StepKind::Node:
        return QString::fromStdString(trace.nodes[trace.runs[RunId(step.subject)].node].name.str());
    case StepKind::Function:
        return "apply";
    case StepKind::CallStart:
        return QString("start%1").arg(step.subject);
    case StepKind::CallEnd:
        return QString("end%1").arg(step.subject);
    default:
        return "other";
    }
}

StepId stepNamed(const Trace& trace, const QString& name) {
    for (const Step& step : trace.steps) {
        if (nameOf(trace, trace.steps.idOf(step)) == name) {
            return trace.steps.idOf(step);
        }
    }
    return {};
}

NodeId nodeNamed(const Trace& trace, std::string_view name) {
    const auto found =
        std::find_if(trace.nodes.begin(), trace.nodes.end(), [&](const NodeRecord& node) { return node.name == name; });
    return trace.nodes.idOf(*found);
}

/// The distinct states that something goes through, in order.
template <class StateAt>
QString life(const Trace& trace, StateAt stateAt) {
    QStringList states;
    for (std::size_t step = 0; step < trace.steps.size(); ++step) {
        const QString state = QString::fromStdString(std::string(stateName(stateAt(StepId(step)))));
        if (states.isEmpty() || states.last() != state) {
            states.append(state);
        }
    }
    return states.join(", ");
}

/// Where Continue stops from the first step on, less the last step; and that it stops at the same ones on the way back.
QString stops(const TracePtr& trace, const Breakpoint& breakpoint) {
    Timeline timeline(trace);
    timeline.toggle(breakpoint);
    QStringList back;
    for (timeline.resume(Direction::Back); timeline.canMove(Direction::Back); timeline.resume(Direction::Back)) {
        back.prepend(nameOf(*trace, timeline.step()));
    }
    QStringList forward;
    for (timeline.resume(Direction::Forward); timeline.canMove(Direction::Forward);
         timeline.resume(Direction::Forward)) {
        forward.append(nameOf(*trace, timeline.step()));
    }
    return forward == back ? forward.join(' ') : "forward and back differ";
}

} // namespace

class TimelineTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void moves_data() {
        QTest::addColumn<QString>("from");
        QTest::addColumn<QString>("move");
        QTest::addColumn<bool>("forward");
        QTest::addColumn<QString>("to");
        QTest::newRow("into a Function") << "apply" << "into" << true << "clone";
        QTest::newRow("over a Function") << "apply" << "over" << true << "cos";
        QTest::newRow("back over a Function") << "cos" << "over" << false << "apply";
        QTest::newRow("back into a Function") << "cos" << "into" << false << "clone";
        QTest::newRow("into a reentrant call") << "OuterBackward" << "into" << true << "start1";
        QTest::newRow("over a reentrant call") << "OuterBackward" << "over" << true << "AccumulateGrad";
        QTest::newRow("back out of a reentrant call") << "SinBackward0" << "out" << false << "OuterBackward";
        QTest::newRow("out of backward") << "CosBackward0" << "out" << true << "end0";
        QTest::newRow("back out of backward") << "CosBackward0" << "out" << false << "start0";
        QTest::newRow("out of forward") << "cos" << "out" << true << "start0";
        QTest::newRow("past the end") << "neg" << "over" << true << "neg";
    }

    void moves() {
        QFETCH(QString, from);
        QFETCH(QString, move);
        QFETCH(bool, forward);
        QFETCH(QString, to);
        const TracePtr trace = runSource(kPath, kReentrant);
        Timeline timeline(trace);
        timeline.seek(stepNamed(*trace, from));
        QCOMPARE(nameOf(*trace, timeline.step()), from);
        const std::map<QString, void (Timeline::*)(Direction)> moves{
            {"into", &Timeline::stepInto}, {"over", &Timeline::stepOver}, {"out", &Timeline::stepOut}};
        (timeline.*moves.at(move))(forward ? Direction::Forward : Direction::Back);
        QCOMPARE(nameOf(*trace, timeline.step()), to);
    }

    void stepOutOfAReentrantCallReturnsToTheOuterOne() {
        const TracePtr trace = runSource(kPath, kReentrant);
        Timeline timeline(trace);
        timeline.seek(stepNamed(*trace, "SinBackward0"));
        QCOMPARE(nodeStateAt(*trace, nodeNamed(*trace, "OuterBackward"), timeline.step()), NodeState::Running);
        timeline.stepOut(Direction::Forward);
        QCOMPARE(nameOf(*trace, timeline.step()), "AccumulateGrad");
        QCOMPARE(trace->steps[timeline.step()].call, CallId(0));
    }

    void breakpoints() {
        const TracePtr trace = runSource(kPath, kReentrant);
        QCOMPARE(stops(trace, Breakpoint::onNode(nodeNamed(*trace, "CosBackward0"))), "cos CosBackward0");
        QCOMPARE(stops(trace, Breakpoint::onNode(nodeNamed(*trace, "OuterBackward"))), "apply OuterBackward");
        QCOMPARE(stops(trace, Breakpoint::onOpType("AccumulateGrad")), "AccumulateGrad AccumulateGrad");
        QCOMPARE(stops(trace, Breakpoint::onOpType("sin")), "sin");
        QCOMPARE(stops(trace, Breakpoint::onOpType("si")), "");
        QCOMPARE(stops(trace, Breakpoint::onLine(kPath, 13)), "cos sum SumBackward0 CosBackward0");
        QCOMPARE(stops(trace, Breakpoint::onLine("other.py", 13)), "");
        QCOMPARE(stops(trace, Breakpoint::onNonFinite()), "");
        QCOMPARE(stops(runSource(kPath, kNonFinite), Breakpoint::onNonFinite()), "log LogBackward0");
    }

    void aMaskIsNoStopButTheNanThatItGivesIs() {
        const TracePtr trace = runSource(kPath, "import torch\n"
                                                "x = torch.ones(2, requires_grad=True)\n"
                                                "scores = x.masked_fill(x > 0, float('-inf')) * 2\n"
                                                "scores.softmax(0).sum().backward()\n");
        QCOMPARE(stops(trace, Breakpoint::onNonFinite()), "_softmax");
    }

    void aCompositeStopsAtTheOpThatGivesItsResult() {
        const TracePtr trace = runSource(kPath, "import torch\nimport torch.nn.functional as F\n"
                                                "w = torch.ones(2, 2, requires_grad=True)\n"
                                                "F.relu(F.linear(torch.ones(1, 2), w)).sum().backward()\n");
        QCOMPARE(stops(trace, Breakpoint::onOpType("linear")), "mm");
    }

    void stepsByLineAndIterationAndRunsToALine() {
        const TracePtr trace = runSource(kPath, "import torch\n"
                                                "w = torch.ones(2, requires_grad=True)\n"
                                                "for i in range(3):\n"
                                                "    y = w.exp().sin()\n"
                                                "    y.cos().sum().backward()\n");
        Timeline timeline(trace);
        const auto place = [&] {
            const IterationId iteration = iterationHolding(*trace, trace->steps[timeline.step()].event);
            return QString("%1 in %2").arg(nameOf(*trace, timeline.step())).arg(iteration.index);
        };
        timeline.seek(stepNamed(*trace, "exp"));
        timeline.stepBy(Stride::Line, Direction::Forward);
        QCOMPARE(place(), "cos in 0");
        timeline.stepBy(Stride::Iteration, Direction::Forward);
        timeline.stepBy(Stride::Iteration, Direction::Forward);
        timeline.stepBy(Stride::Iteration, Direction::Forward);
        QCOMPARE(place(), "cos in 2");
        timeline.stepBy(Stride::Iteration, Direction::Back);
        QVERIFY(timeline.runTo(Breakpoint::onLine(kPath, 4)));
        QCOMPARE(place(), "SinBackward0 in 1");
        QVERIFY(!timeline.runTo(Breakpoint::onLine(kPath, 1)));
    }

    void watchSeesWritesThroughEveryAlias() {
        const TracePtr trace = runSource(kPath, kOverwritten);
        const StorageId storage = trace->tensors[trace->nodes[nodeNamed(*trace, "ExpBackward0")].tensor].storage;
        QCOMPARE(stops(trace, Breakpoint::onWrite(storage)), "add_ mul_");

        Timeline timeline(trace);
        QStringList visited;
        while (timeline.runBackToWrite(storage)) {
            visited.append(nameOf(*trace, timeline.step()));
        }
        QCOMPARE(visited.join(' '), "mul_ add_ exp");
    }

    void livesOfNodesAndSlots() {
        const TracePtr failed = runSource(kPath, kOverwritten);
        const auto lifeOf = [](const Trace& trace, std::string_view name) {
            return life(trace, [&](StepId step) { return nodeStateAt(trace, nodeNamed(trace, name), step); });
        };
        QCOMPARE(lifeOf(*failed, "SumBackward0"), "not yet made, idle, ready, running, done");
        QCOMPARE(lifeOf(*failed, "MulBackward0"), "not yet made, idle, waiting, failed");
        QCOMPARE(lifeOf(*failed, "ExpBackward0"), "not yet made, idle, waiting, never reached");
        QCOMPARE(life(*failed, [&](StepId step) { return slotStateAt(*failed, SlotId(0), step); }),
                 "not yet saved, held, overwritten");

        const TracePtr clean = runSource(kPath, kReentrant);
        QCOMPARE(lifeOf(*clean, "CosBackward0"), "not yet made, idle, waiting, running, freed");
        QCOMPARE(life(*clean, [&](StepId step) { return slotStateAt(*clean, SlotId(0), step); }),
                 "not yet saved, held, released");
    }

    void emptyRunHasNoStep() {
        Timeline timeline(runSource(kPath, "import torch\n"));
        timeline.stepOver(Direction::Back);
        timeline.resume(Direction::Forward);
        timeline.seek(StepId(3));
        QVERIFY(!timeline.step());
    }

    void queuesEqualThoseOfASimulation_data() {
        QTest::addColumn<QString>("path");
        for (QDirIterator cases("tests/cases/semantics", {"*.py"}, QDir::Files, QDirIterator::Subdirectories);
             cases.hasNext();) {
            const QString path = cases.next();
            QTest::newRow(qPrintable(cases.fileName())) << path;
        }
    }

    /// The simulation walks the steps in order and counts deliveries, with no use of the index or of event times.
    void queuesEqualThoseOfASimulation() {
        QFETCH(QString, path);
        const TracePtr run = runFile(path.toStdString());
        const Trace& trace = *run;
        const SchedulerIndex index(trace);
        std::map<CallId, std::map<NodeId, std::uint32_t>> queued;
        std::map<CallId, RunId> previous;
        for (const Step& step : trace.steps) {
            if (step.kind != StepKind::Node) {
                continue;
            }
            std::map<NodeId, std::uint32_t>& queue = queued[step.call];
            const RunId before = std::exchange(previous[step.call], RunId(step.subject));
            const auto edges =
                before ? trace.edgesOf(trace.runs[before].node) : std::span(trace.calls[step.call].rootEdges);
            for (const EdgeRecord& edge : edges) {
                if (edge.node && trace.planned(step.call, edge.node) != nullptr) {
                    ++queue[edge.node];
                }
            }
            const NodeId running = trace.runs[RunId(step.subject)].node;
            QCOMPARE(queue.at(running), trace.planned(step.call, running)->dependencies);
            queue.erase(running);

            std::map<NodeId, std::uint32_t> expected = queue;
            std::erase_if(expected, [&](const auto& entry) {
                const PlannedNode& planned = *trace.planned(step.call, entry.first);
                // `grad` collects an input's gradient without running its node.
                return !planned.run && trace.calls[step.call].end && entry.second == planned.dependencies;
            });
            std::map<NodeId, std::uint32_t> actual;
            for (const QueuedNode& node : index.queueAt(step.call, trace.steps.idOf(step))) {
                actual[node.node] = node.arrived;
                QCOMPARE(node.ready, node.arrived == node.dependencies);
            }
            QVERIFY(actual == expected);
            const NodeState state = nodeStateAt(trace, running, trace.steps.idOf(step));
            QVERIFY(state == NodeState::Running || state == NodeState::Failed);
        }
        if (const FailureId fatal = trace.fatalFailure(); fatal && trace.failures[fatal].run) {
            const Failure& failure = trace.failures[fatal];
            QCOMPARE(nodeStateAt(trace, trace.runs[failure.run].node, failure.step), NodeState::Failed);
        }
    }
};

QTEST_GUILESS_MAIN(TimelineTest)
#include "tst_timeline.moc"
