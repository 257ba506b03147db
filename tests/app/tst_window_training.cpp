// The window on a recorded training run: the overview, the model's graph, memory and variables.

#include "core/analysis/findings/location.h"
#include "tests/app/window_fixture.h"
#include "tests/support/processes.h"
#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"
#include "views/overview/course_chart.h"
#include "views/overview/memory_panel.h"
#include "views/overview/overview_panel.h"
#include "views/overview/parameter_tree.h"

#include <QDir>
#include <QLabel>
#include <QLineEdit>
#include <QProcess>
#include <QTableView>
#include <QTextBlock>

using namespace retrograde;
using namespace retrograde::test;

class WindowTrainingTest : public QObject, WindowFixture {
    Q_OBJECT

    OverviewPanel& overview() { return window_->workbench().overview(); }
    const graph::Scene& scene() { return window_->workbench().graph().canvas().scene(); }
    std::int64_t iteration() { return document().trace()->iterations[document().iteration()].number; }
    QString module() {
        return QString::fromStdString(document().trace()->sources().moduleOf(document().selection().stack).str());
    }

    const graph::Box* boxTitled(const QString& title) {
        const auto found = std::ranges::find(scene().boxes, title, &graph::Box::title);
        return found == scene().boxes.end() ? nullptr : &*found;
    }

    QTemporaryDir recordings_;
    QString deepModel_ = recordings_.filePath("deep_lm.rgz");

private Q_SLOTS:
    void initTestCase() {
        RETROGRADE_REQUIRE_PYTHON();
        const ProcessResult recorded = runRetrograde(
            {"record", "--python", testPython(), "-o", deepModel_, "tests/analysis/stats/scripts/deep_lm.py"});
        QVERIFY2(recorded.status == 0, recorded.out + recorded.err);
    }
    void init() {
        setUp();
        QVERIFY(open(deepModel_));
        QVERIFY(overview().isVisible());
    }
    void cleanup() { tearDown(); }

    void theSmallestGradientIsOneClickAway() {
        auto* answer = named<QAbstractButton>(overview(), "Smallest gradient");
        QVERIFY(answer->accessibleDescription().startsWith("model.blocks.3."));
        QVERIFY(click(overview(), "Smallest gradient"));
        QCOMPARE(highlighted(), "AccumulateGrad");
        const graph::Canvas& canvas = window_->workbench().graph().canvas();
        QVERIFY(canvas.visibleArea().contains(scene().boxRect(canvas.selected())));
        QVERIFY(std::ranges::any_of(scene().frames, [&](const graph::GroupFrame& frame) {
            return frame.heading() == "model.blocks.3 · Block" && frame.first <= canvas.selected() &&
                   canvas.selected() < frame.end;
        }));
    }

    void whatHoldsTheMemoryIsOneClickAway() {
        QVERIFY(click(overview(), "Memory at the peak") && settle());
        const auto* holders = named<QTreeWidget>(*window_, "What holds the memory");
        QVERIFY(holders->isVisible());
        const QTreeWidgetItem* largest = holders->topLevelItem(0);
        while (largest->isExpanded() && largest->text(0) != "model.blocks.1.mlp") {
            largest = largest->child(0);
        }
        QCOMPARE(largest->text(0), "model.blocks.1.mlp");
    }

    void howGradientsChangeIsOnTheFirstPage() {
        QVERIFY(
            named<QAbstractButton>(overview(), "Gradients over the run")->accessibleDescription().contains("times"));
        CourseChart& chart = overview().chart();
        const QStringList first = chart.describe(chart.positionOf(2, 0)).split('\n');
        const QStringList last = chart.describe(chart.positionOf(2, 7)).split('\n');
        QVERIFY(first[1].startsWith("model.blocks.0.qkv: gradient norm") && last[1].startsWith("model.blocks.0.qkv"));
        QVERIFY(first[1] != last[1]);
        QTest::mouseClick(&chart, Qt::LeftButton, {}, chart.positionOf(2, 6));
        QVERIFY(settle() && window_->workbench().graph().isVisible());
        QCOMPARE(iteration(), 6);
        QCOMPARE(module(), "model.blocks.0.qkv");
    }

    void parametersSortByAnyFigure() {
        QVERIFY(click(overview(), "Parameters only"));
        overview().tree().sortByColumn(ParameterTree::kCount, Qt::DescendingOrder);
        QVERIFY(overview().tree().topLevelItem(0)->text(ParameterTree::kName).startsWith("model.blocks.1.mlp."));
    }

    void theGraphReadsAsTheModel() {
        GraphPanel& graph = window_->workbench().graph();
        press(Qt::Key_G, Qt::ControlModifier);
        QVERIFY(settle() && boxTitled("model.head"));
        QCOMPARE(boxTitled("model.head")->detail, "Linear · [4, 23, 64] · 2,112 params");
        QVERIFY(!boxTitled("AccumulateGrad"));

        graph.setColouring(graph::Colouring::GradientNorm);
        QVERIFY(settle());
        const auto heatOf = [&](const QString& title) {
            return graph.canvas().lookOf(static_cast<int>(boxTitled(title) - scene().boxes.data())).heat;
        };
        QVERIFY(heatOf("model.blocks.3") < 0.1 && heatOf("model.blocks.2") > 0.3);

        graph.setMode(graph::Mode::Forward);
        QVERIFY(settle() && boxTitled("update"));
        QVERIFY(boxTitled("update")->detail.startsWith("AdamW"));
    }

    void oneStepLeavesTheOptimizer() {
        press(Qt::Key_PageUp, Qt::AltModifier);
        QCOMPARE(iteration(), 6);
        const auto place = [&] { return locate(*document().trace(), document().selection().stack); };
        const auto isAtStep = [&] {
            return document()
                .trace()
                ->sources()
                .file(place().file)
                .line(place().span.line)
                .ends_with("optimizer.step()");
        };
        while (!isAtStep() && document().timeline().canMove(Direction::Forward)) {
            document().stepBy(Stride::Line, Direction::Forward);
        }
        QVERIFY(isAtStep());
        press(Qt::Key_F10);
        QVERIFY(!isAtStep());
    }

    void theRecordDialogStartsFromTheRecordedCommand() {
        press(Qt::Key_R, Qt::ControlModifier);
        QVERIFY(named<QLineEdit>(*dialog(), "Script")->text().endsWith("deep_lm.py"));
        QCOMPARE(named<QLineEdit>(*dialog(), "Working folder")->text(), QDir::currentPath());
    }

    void variablesAreThoseOfTheCurrentCall() {
        press(Qt::Key_B, Qt::ControlModifier);
        QTest::keyClicks(window_->focusWidget(), "gelu\r");
        press(Qt::Key_F8, Qt::ShiftModifier);
        QCOMPARE(module(), "model.blocks.5.mlp.1");
        press(Qt::Key_J, Qt::ControlModifier);
        const QAbstractItemModel& rows = *named<QTableView>(*window_, "Variables")->model();
        QStringList names;
        for (int row = 0; row < rows.rowCount(); ++row) {
            names << rows.index(row, 0).data().toString() + ' ' + rows.index(row, 1).data().toString();
        }
        names.sort();
        QCOMPARE(names,
                 QStringList({"k float32[4, 4, 23, 8]", "mixed float32[4, 23, 32]", "q float32[4, 4, 23, 8]",
                              "scores float32[4, 4, 23, 23]", "v float32[4, 4, 23, 8]", "x float32[4, 23, 32]"}));

        const QTextCursor word = editor().document()->find("scores =");
        QTextCursor inside(editor().document());
        inside.setPosition(word.selectionStart() + 2);
        QTest::mouseClick(editor().viewport(), Qt::LeftButton, {}, editor().cursorRect(inside).center());
        QCOMPARE(named<QLabel>(*window_, "Name of the tensor")->text(), "scores");
    }

    void aDeletedRecordingStaysOpen() {
        const QString copy = folder_->filePath("copy.rgz");
        QVERIFY(QFile::copy(deepModel_, copy) && open(copy) && QFile::remove(copy));
        press(Qt::Key_F5);
        QVERIFY(settle() && notice(Topic::Run).startsWith("copy.rgz"));
        QVERIFY(document().trace() && overview().isVisible());
    }

    void theOverviewFollowsARunningJob() {
        const QString script = write("slow.py", "import os, time, torch\n"
                                                "layer = torch.nn.Linear(2, 2)\n"
                                                "optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)\n"
                                                "for step in range(2000):\n"
                                                "    optimizer.zero_grad()\n"
                                                "    layer(torch.ones(2)).square().sum().backward()\n"
                                                "    optimizer.step()\n"
                                                "    time.sleep(0.05)\n");
        const QString path = folder_->filePath("slow.rgz");
        QProcess job;
        job.start(retrogradePath(), {"record", "--python", testPython(), "-o", path, script});
        const auto stop = qScopeGuard([&] {
            job.terminate();
            job.waitForFinished(kPatience);
        });
        QTRY_VERIFY_WITH_TIMEOUT(runRetrograde({"stats", path}).out.contains("iterations"), kPatience);
        QVERIFY(open(path));
        const QLabel& size = *named<QLabel>(overview(), "Size of the run");
        const QString before = size.text();
        QTRY_VERIFY_WITH_TIMEOUT(size.text() != before && size.text().startsWith("Medians"), kPatience);
        QVERIFY(overview().isVisible());
    }
};

QTEST_MAIN(WindowTrainingTest)
#include "tst_window_training.moc"
