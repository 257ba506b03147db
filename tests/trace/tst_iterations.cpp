#include "core/load/load.h"
#include "core/trace/iterations.h"

#include <QTest>

using namespace retrograde;

namespace {

constexpr char kSetUp[] = R"(import torch
w = torch.ones(2, requires_grad=True)
x = torch.ones(2)
def update():
    with torch.no_grad():
        w.sub_(0.1 * w.grad)
    w.grad = None
)";

TracePtr run(const QString& body) {
    return runSource("m.py", kSetUp + body.toStdString());
}

/// The first letters of each iteration's phases.
QString phasesOf(const Trace& trace) {
    QStringList iterations;
    for (const IterationRecord& iteration : trace.iterations) {
        QString letters;
        for (const PhaseRecord& phase : iteration.phases) {
            letters += QLatin1Char(phaseName(phase.phase).front());
        }
        iterations << letters;
    }
    return iterations.join(u' ');
}

} // namespace

class TestIterations : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void phases_data() {
        QTest::addColumn<QString>("body");
        QTest::addColumn<QString>("phases");
        QTest::newRow("no loop") << "(w * x).sum().backward()\n" << "sfb";
        QTest::newRow("a loop") << "for i in range(3):\n    (w * x).sum().backward()\n    update()\n" << "sfbu fbu fbu";
        QTest::newRow("two calls a pass")
            << "for i in range(2):\n    (w * x).sum().backward()\n    w.exp().sum().backward()\n    update()\n"
            << "sfbfbu fbfbu";
        QTest::newRow("one of two calls a pass")
            << "for i in range(3):\n    loss = (w * x).sum()\n    if i % 2 == 0:\n"
               "        loss.backward()\n    else:\n        (2 * loss).backward()\n"
            << "sfb fb fb";
        QTest::newRow("two loops")
            << "for i in range(2):\n    w.sum().backward()\nfor i in range(2):\n    w.mean().backward()\n"
            << "sfb fb fb fb";
        QTest::newRow("a gradient penalty")
            << "for i in range(2):\n    (g,) = torch.autograd.grad((w * w).sum(), w, create_graph=True)\n"
               "    g.sum().backward()\n"
            << "sfbfb fbfb";
        QTest::newRow("evaluation") << "for i in range(2):\n    (w * x).sum().backward()\n    update()\n"
                                       "    with torch.no_grad():\n        score = (w @ x).item()\n"
                                    << "sfbue fbue";
        QTest::newRow("a last pass that stops in forward")
            << "for i in range(3):\n    loss = (w * x).sum()\n    if i == 2:\n        break\n    loss.backward()\n"
            << "sfb fb f";
    }

    void phases() {
        QFETCH(QString, body);
        QFETCH(QString, phases);
        const TracePtr trace = run(body);
        QCOMPARE(phasesOf(*trace), phases);
        EventId next(0);
        for (const IterationRecord& iteration : trace->iterations) {
            for (const PhaseRecord& phase : iteration.phases) {
                QCOMPARE(phase.first.index, next.index);
                next = EventId(phase.last.index + 1);
            }
        }
        QCOMPARE(next.index, trace->lastEvent.index + 1);
    }

    void anEventKnowsItsIteration() {
        const TracePtr trace = run("for i in range(5):\n    y = w * x\n    y.sum().backward()\n");
        QVERIFY(!iterationAt(*trace, trace->steps.front().event));
        for (const CallRecord& call : trace->calls) {
            const std::int64_t number = trace->calls.idOf(call).index;
            QCOMPARE(iterationAt(*trace, call.start).value_or(-1), number);
        }
    }

    void aRunWithNoLoopHasNoNumbers() {
        const TracePtr trace = run("w.sum().backward()\nw.mean().backward()\n");
        QVERIFY(!iterationAt(*trace, trace->calls.back().start));
    }
};

QTEST_GUILESS_MAIN(TestIterations)
#include "tst_iterations.moc"
