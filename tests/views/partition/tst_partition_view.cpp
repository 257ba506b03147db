#include "core/load/load.h"
#include "views/graph/canvas.h"
#include "views/panels/common/plot.h"
#include "views/partition/partition_panel.h"

#include <QAbstractItemModelTester>
#include <QDir>
#include <QSlider>
#include <QTableView>
#include <QTest>

#include <set>

using namespace retrograde;
using namespace retrograde::graph;
using partition::Fate;

namespace {

const std::string kCases = "tests/cases/partition/";

struct Fixture {
    explicit Fixture(const TracePtr& trace) {
        for (QTableView* table : panel.findChildren<QTableView*>()) {
            new QAbstractItemModelTester(table->model(), QAbstractItemModelTester::FailureReportingMode::QtTest, table);
        }
        panel.resize(1280, 720);
        panel.show();
        panel.activateWindow();
        document.setRun(Run(trace));
        settle();
        canvas.setFocus();
    }

    void settle() {
        QVERIFY(QTest::qWaitFor([&] { return !panel.isBusy(); }, 300'000));
    }
    void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) {
        QTest::keyClick(&canvas, key, modifiers);
        settle();
    }
    const partition::Partition& cut() const { return *panel.partition(); }

    Document document;
    PartitionPanel panel{document};
    Canvas& canvas = panel.canvas();
};

} // namespace

class TestPartitionView : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void onlySavedValuesCrossTheCut_data() {
        QTest::addColumn<QString>("file");
        for (const QString& file : QDir(QString::fromStdString(kCases)).entryList({"*.py"})) {
            QTest::newRow(qPrintable(file)) << file;
        }
    }
    void onlySavedValuesCrossTheCut() {
        QFETCH(QString, file);
        RunOptions options;
        options.shapesOnly = true;
        const auto joint = partition::buildJointGraph(runFile(kCases + file.toStdString(), options));
        for (const double budget : {1.0, 0.0}) {
            const partition::Partition cut = partition::cut(joint, {.budget = budget});
            const CutPicture picture(cut);
            std::set<partition::JointId> crossing;
            for (const Edge& edge : picture.scene.edges) {
                const bool crosses = picture.scene.boxes.at(edge.from).column != picture.scene.boxes.at(edge.to).column;
                QCOMPARE(crosses, edge.kind == EdgeKind::Cut);
                QCOMPARE(crosses, edge.label.endsWith('B'));
                if (crosses) {
                    crossing.insert(picture.subjects[edge.from].node);
                }
            }
            QVERIFY(crossing == std::set(cut.saved.begin(), cut.saved.end()));
            for (const partition::JointId node : cut.recomputed) {
                QCOMPARE(picture.scene.boxes.at(picture.backwardBoxes[node]).notes.at(0).text, "recomputed");
            }
        }
    }

    void theBudgetMovesTheCut() {
        Fixture view(runFile(kCases + "cos_cos.py"));
        QVERIFY2(view.panel.summary().startsWith("Keeps 256 KB of activations for backward, against 512 KB"),
                 qPrintable(view.panel.summary()));
        QVERIFY(view.panel.summary().contains("gradients match"));
        QCOMPARE(view.panel.memory().plot().series().size(), 2U);
        QVERIFY(view.panel.memory().table().model()->rowCount() > 0);

        QTest::keyClick(view.panel.findChild<QSlider*>(), Qt::Key_Home);
        view.settle();
        QCOMPARE(view.cut().activationBytes, 0);
        Plot& plot = view.panel.budgetPlot();
        QCOMPARE(plot.series().at(0).mark->y(), 0.0);
        QTest::mouseClick(&plot, Qt::LeftButton, {}, plot.positionOf(plot.series().at(0).points.at(0)).toPoint());
        view.settle();
        QCOMPARE(view.cut().options.budget, 1.0);
    }

    void theTwoGraphsRunUnderTheUsersLimits() {
        Fixture view(runFile(kCases + "cos_cos.py"));
        view.panel.setLimits({.ops = 2});
        QTest::keyClick(view.panel.findChild<QSlider*>(), Qt::Key_Home);
        view.settle();
        QVERIFY2(view.panel.summary().contains("limit of 2 ops"), qPrintable(view.panel.summary()));
    }

    void aPinChangesTheCutAndOutlastsANewRun() {
        Fixture view(runFile(kCases + "cos_cos.py"));
        const partition::JointId node = view.cut().recomputed.at(0);
        view.panel.select(node);
        QVERIFY(view.panel.explanation().contains("ecomputed"));
        QCOMPARE(view.document.selection().tensor, view.cut().graph->nodes[node].tensor);
        view.press(Qt::Key_S);
        QCOMPARE(view.cut().decisions[node].fate, Fate::Saved);
        view.document.setRun(Run(runFile(kCases + "cos_cos.py")));
        view.settle();
        QCOMPARE(view.cut().decisions[node].fate, Fate::Saved);
        view.press(Qt::Key_U);
        QCOMPARE(view.cut().decisions[node].fate, Fate::Recomputed);
    }

    void droppingAReturnedTensorMarksTheOutput_data() {
        QTest::addColumn<QString>("file");
        QTest::newRow("computed") << "returned_as_is.py";
        QTest::newRow("input") << "input_returned_as_is.py";
    }
    void droppingAReturnedTensorMarksTheOutput() {
        QFETCH(QString, file);
        Fixture view(runFile(kCases + file.toStdString()));
        view.panel.select(view.cut().saved.at(0));
        view.press(Qt::Key_D);
        QVERIFY(view.panel.summary().contains("Invalid partition"));
        const Scene& scene = view.canvas.scene();
        QCOMPARE(scene.boxes.at(scene.focus).title, "x.grad");
        QCOMPARE(view.canvas.lookOf(scene.focus).state, NodeState::Failed);
        QVERIFY(view.canvas.visibleArea().contains(scene.boxRect(scene.focus)));
        view.press(Qt::Key_D);
        QVERIFY(!view.cut().fault);
    }

    void stepsThroughTheRecomputation() {
        Fixture view(runFile(kCases + "cos_cos.py"));
        int recomputed = 0;
        for (const partition::JointId node : view.cut().backward) {
            view.press(Qt::Key_F10);
            const Box& box = view.canvas.scene().boxes.at(view.canvas.selected());
            QCOMPARE(box.title.toStdString(), view.cut().graph->nodes[node].name);
            QCOMPARE(view.canvas.lookOf(view.canvas.selected()).state, NodeState::Running);
            recomputed += box.accent == Role::Cause ? 1 : 0;
        }
        QVERIFY(recomputed > 0);
        const int last = view.canvas.selected();
        view.press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(view.canvas.lookOf(last).state, NodeState::Waiting);

        const TracePtr eager = view.document.trace();
        view.press(Qt::Key_F11);
        QVERIFY(view.document.trace() != eager);
        QCOMPARE(view.document.trace()->steps[view.document.step()].kind, StepKind::CallStart);
        QCOMPARE(view.cut().graph->trace, eager);
    }

    void aRunWithNoBackwardSaysSo() {
        Fixture view(runSource("model.py", "import torch\nx = torch.ones(2)\n"));
        QVERIFY(view.panel.partition() == nullptr);
        QVERIFY2(view.panel.summary().contains("backward"), qPrintable(view.panel.summary()));
        view.press(Qt::Key_F10);
    }
};

QTEST_MAIN(TestPartitionView)
#include "tst_partition_view.moc"
