#include "core/analysis/diagnosis/diagnose.h"
#include "core/load/formats/files.h"
#include "core/load/formats/numpy.h"
#include "core/load/load.h"
#include "core/trace/gap_kind.h"
#include "views/panels/alias_panel.h"
#include "views/panels/breakpoints_panel.h"
#include "views/panels/common/text.h"
#include "views/panels/findings_panel.h"
#include "views/panels/gradients_panel.h"
#include "views/panels/history_panel.h"
#include "views/panels/saved_panel.h"
#include "views/panels/scheduler_panel.h"
#include "views/panels/source/model_text.h"
#include "views/panels/source/source_panel.h"
#include "views/panels/tensor/statistics.h"
#include "views/panels/tensor/tensor_model.h"
#include "views/panels/tensor/tensor_panel.h"
#include "views/panels/tensor/tensor_view.h"
#include "views/panels/timeline_strip.h"
#include "views/panels/verdict_bar.h"

#include <QAbstractButton>
#include <QAbstractItemModelTester>
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QDirIterator>
#include <QGridLayout>
#include <QHeaderView>
#include <QLabel>
#include <QRandomGenerator>
#include <QSemaphore>
#include <QSpinBox>
#include <QTableView>
#include <QTemporaryDir>
#include <QTest>
#include <QTextBrowser>

#include <cmath>

using namespace retrograde;

namespace {

constexpr char kOverwritten[] = R"(import torch
x = torch.zeros(2, 3, requires_grad=True)
y = x.exp()
row = y[1]
row.add_(4)
y.sum().backward()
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
x = torch.ones(2, requires_grad=True)
(Outer.apply(x) * (3 * x)).sum().backward()
)";

/// One line for each row, with "|" between its cells.
QString rowsOf(const QWidget& panel, int firstColumn = 0, int lastColumn = INT_MAX) {
    const QAbstractItemModel& model = *panel.findChild<QTableView*>()->model();
    QStringList rows;
    for (int row = 0; row < model.rowCount(); ++row) {
        QStringList cells;
        for (int column = firstColumn; column < model.columnCount() && column <= lastColumn; ++column) {
            cells.append(model.index(row, column).data().toString());
        }
        rows.append(cells.join('|'));
    }
    return rows.join('\n');
}

QString shownText(const QLabel& label) {
    QTextDocument text;
    const bool isRich =
        label.textFormat() == Qt::RichText || (label.textFormat() == Qt::AutoText && Qt::mightBeRichText(label.text()));
    isRich ? text.setHtml(label.text()) : text.setPlainText(label.text());
    return text.toPlainText().simplified();
}

template <class Widget>
Widget* named(const QWidget& parent, const QString& name) {
    const auto children = parent.findChildren<Widget*>();
    const auto found =
        std::find_if(children.begin(), children.end(), [&](Widget* w) { return w->accessibleName() == name; });
    return found == children.end() ? nullptr : *found;
}

void clickRow(const TablePanel& panel, int row) {
    QTableView& table = *panel.table();
    const QModelIndex index = table.model()->index(row, 1);
    table.scrollTo(index);
    QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(index).center());
}

/// Every panel on one document, all in view, with the model tester on every model.
} // namespace

struct Desk {
    Desk() {
        auto* grid = new QGridLayout(&window);
        for (QWidget* panel : std::initializer_list<QWidget*>{verdict, findings, source, saved, gradients, scheduler,
                                                              history, aliases, breakpoints, tensor, timeline}) {
            grid->addWidget(panel, grid->count() / 3, grid->count() % 3);
            if (const auto* table = panel->findChild<QTableView*>()) {
                new QAbstractItemModelTester(table->model(), QAbstractItemModelTester::FailureReportingMode::QtTest,
                                             panel);
            }
        }
        window.resize(1500, 900);
        window.show();
    }

    void run(const QByteArray& text, const RunOptions& options = {}, const QString& path = "m.py") {
        model.load(path, text);
        const TracePtr trace = runSource(path.toStdString(), text.toStdString(), options);
        document.setRun(Run(trace, diagnose(*trace)));
    }

    void goToNode(std::string_view name) {
        const Trace& trace = *document.trace();
        for (const RunRecord& run : trace.runs) {
            if (trace.nodes[run.node].name == name) {
                document.setStep(run.step);
                return;
            }
        }
        QFAIL("no such node ran");
    }

    /// All that the panels show which depends on the step.
    QString snapshot() const {
        QStringList parts{rowsOf(*saved),
                          rowsOf(*gradients),
                          rowsOf(*scheduler),
                          rowsOf(*history),
                          rowsOf(*aliases),
                          rowsOf(*tensor, 0, 3),
                          QString::number(source->editor()->marks().stepLine),
                          QString::number(timeline->value())};
        for (std::size_t node = 0; node < document.trace()->nodes.size(); ++node) {
            parts.append(toQString(stateName(document.stateOf(NodeId(node)))));
        }
        return parts.join("\n--\n");
    }

    Document document;
    ModelText model;
    QWidget window;
    VerdictBar* verdict = new VerdictBar(document);
    FindingsPanel* findings = new FindingsPanel(document);
    SourcePanel* source = new SourcePanel(document, model);
    SavedPanel* saved = new SavedPanel(document);
    GradientsPanel* gradients = new GradientsPanel(document);
    SchedulerPanel* scheduler = new SchedulerPanel(document);
    HistoryPanel* history = new HistoryPanel(document);
    AliasPanel* aliases = new AliasPanel(document);
    BreakpointsPanel* breakpoints = new BreakpointsPanel(document);
    TensorPanel* tensor = new TensorPanel(document);
    TimelineStrip* timeline = new TimelineStrip(document);
};

class PanelsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void opensOnTheOverwrittenSlot() {
        Desk desk;
        desk.run(kOverwritten);
        QCOMPARE(rowsOf(*desk.saved), "result|y|0|1|24 B|✕ overwritten");
        QCOMPARE(rowsOf(*desk.tensor), "1|1|1\n1 → 5|1 → 5|1 → 5");
        QVERIFY(shownText(*named<QLabel>(*desk.tensor, "Statistics")).contains("changed 3 of 6"));
        QCOMPARE(rowsOf(*desk.aliases), "y|[2, 3]|1|6 of 6 elements\n└ row|[3]|1|3 of 6 elements");
        QCOMPARE(rowsOf(*desk.history, 1), "made by exp|y|0|3\n"
                                           "saved by ExpBackward0 as result|y|0|3\n"
                                           "aliased by select|row|0|4\n"
                                           "written by add_|row|1|5\n"
                                           "✕ needed by ExpBackward0|y|1|6");
        QCOMPARE(desk.source->editor()->marks().selected.line, 5);
    }

    void tensorShowsTheValueAtTheStep() {
        Desk desk;
        desk.run(kOverwritten);
        named<QComboBox>(*desk.tensor, "Moment")->setCurrentText("As saved");
        QCOMPARE(rowsOf(*desk.tensor), "1|1|1\n1|1|1");
        named<QComboBox>(*desk.tensor, "Moment")->setCurrentText("Now");
        QCOMPARE(rowsOf(*desk.tensor), "1|1|1\n5|5|5");
        clickRow(*desk.history, 0);
        QCOMPARE(rowsOf(*desk.tensor), "1|1|1\n1|1|1");
        QCOMPARE(rowsOf(*desk.saved), "result|y|0|0|24 B|✓ held");
        QTest::keyClick(desk.history->table(), Qt::Key_Down);
        QTest::keyClick(desk.history->table(), Qt::Key_Down);
        QTest::keyClick(desk.history->table(), Qt::Key_Down);
        QCOMPARE(rowsOf(*desk.tensor), "5\n5\n5");
        QCOMPARE(desk.source->editor()->marks().stepLine, 5);
    }

    void largeTensorIsMeasuredInTheBackground() {
        Desk desk;
        desk.run("import torch\nx = torch.arange(60000.0).reshape(2, 100, 300)\ny = (x - 7) / (x - 7) / x\n");
        const QLabel& summary = *named<QLabel>(*desk.tensor, "Statistics");
        QCOMPARE(shownText(summary), "Measuring…");
        QTRY_VERIFY(shownText(summary).contains("NaN 1 Inf 1"));
        for (const QString& form : QStringList{"Heat map", "Histogram"}) {
            named<QComboBox>(*desk.tensor, "Form")->setCurrentText(form);
            const QImage empty = named<QWidget>(*desk.tensor, form)->grab().toImage();
            QTRY_VERIFY(shownText(summary).contains("NaN 1"));
            QVERIFY(named<QWidget>(*desk.tensor, form)->grab().toImage() != empty);
        }
    }

    void tensorToolsFindCopyAndSave() {
        Desk desk;
        desk.run("import torch\nx = torch.arange(24.0).reshape(2, 3, 2, 2)\ny = x * (x - 19) / (x - 19)\n");
        auto* view = desk.tensor->findChild<TensorView*>();
        named<QSpinBox>(*view, "Index in dimension 1")->setValue(2);
        QCOMPARE(rowsOf(*desk.tensor), "8|9\n10|11");
        view->copy();
        QCOMPARE(QApplication::clipboard()->text(), "8\t9\n10\t11\n");
        view->goToNonFinite();
        QCOMPARE(rowsOf(*desk.tensor), "16|17\n18|nan");
        QCOMPARE(named<QTableView>(*view, "Elements")->currentIndex().data().toString(), "nan");

        const QTemporaryDir folder;
        const std::string path = folder.filePath("y.npy").toStdString();
        view->save(toQString(path));
        QTRY_VERIFY(shownText(*named<QLabel>(*view, "Statistics")).startsWith("Saved"));
        const Array saved = parseNpy(readFile(path, INT64_MAX), path);
        QVERIFY(saved.sizes == Shape({2, 3, 2, 2}) && saved.at(23) == 23 && std::isnan(saved.at(19)));
    }

    void aComplexTensorShowsBothParts() {
        Desk desk;
        desk.run("import torch\nz = torch.complex(torch.tensor([3.0, 0.0]), torch.tensor([-4.0, 2.0])).conj()\n");
        auto* view = desk.tensor->findChild<TensorView*>();
        QCOMPARE(rowsOf(*desk.tensor), "3+4j\n0-2j");
        const QString figures = shownText(*named<QLabel>(*view, "Statistics"));
        QVERIFY2(figures.contains("min 2") && figures.contains("max 5") && figures.contains("zeros 0"),
                 qPrintable(figures));

        const QTemporaryDir folder;
        const std::string path = folder.filePath("z.npy").toStdString();
        view->save(toQString(path));
        QTRY_VERIFY(shownText(*named<QLabel>(*view, "Statistics")).startsWith("Saved"));
        QCOMPARE(parseNpy(readFile(path, INT64_MAX), path).toDoubles(), (std::vector<double>{3, 4, 0, -2}));
    }

    void aPinnedTensorOutlastsSteps() {
        Desk desk;
        desk.run(kOverwritten);
        named<QComboBox>(*desk.tensor, "Moment")->setCurrentText("Now");
        const auto buttons = desk.tensor->findChildren<QAbstractButton*>();
        (*std::ranges::find(buttons, QString("Pin"), &QAbstractButton::text))->click();
        desk.document.showStoryStep(0);
        desk.document.stepInto(Direction::Forward);
        QCOMPARE(named<QLabel>(*desk.tensor, "Name of the tensor")->text(), "y");
        QCOMPARE(rowsOf(*desk.tensor), "1|1|1\n1|1|1");
    }

    void savedTensorsSort() {
        Desk desk;
        desk.run("import torch\nx = torch.ones(4, requires_grad=True)\nsmall = x.sum().exp()\nlarge = x.exp()\n");
        desk.saved->table()->horizontalHeader()->setSortIndicator(4, Qt::DescendingOrder);
        QTRY_COMPARE(rowsOf(*desk.saved, 1), "large|0|0|16 B|✓ held\nsmall|0|0|4 B|✓ held");
    }

    void timelineZoomsAndKeepsAChosenSelection() {
        Desk desk;
        desk.run(
            "import torch\nw = torch.ones(2, requires_grad=True)\nfor i in range(50):\n    w.exp().sum().backward()\n");
        const auto pitch = [&] {
            return desk.timeline->positionOf(StepId(101)) - desk.timeline->positionOf(StepId(100));
        };
        const double held = desk.timeline->positionOf(StepId(100));
        const double before = pitch();
        desk.timeline->zoomAround(held, 10);
        QVERIFY(qAbs(pitch() / before - 10) < 0.01 && qAbs(desk.timeline->positionOf(StepId(100)) - held) < 0.01);
        desk.document.selectNode(NodeId(0));
        desk.timeline->setValue(5);
        QCOMPARE(desk.document.selection().node, NodeId(0));
        QVERIFY(desk.timeline->positionOf(StepId(5)) > 0);
    }

    void schedulerNestsAReentrantCall() {
        Desk desk;
        desk.run(kReentrant);
        desk.goToNode("SinBackward0");
        QCOMPARE(rowsOf(*desk.scheduler, 1), "call||13\n"
                                             "▶ running||13\n"
                                             "nested call||10\n"
                                             "▶ running||3\n"
                                             "◔ waiting|1 of 2|12");
    }

    void gradientsOfANode() {
        Desk desk;
        desk.run(kReentrant);
        desk.goToNode("MulBackward0");
        QCOMPARE(rowsOf(*desk.gradients, 2), "float32[2]|1.414\nfloat32[2]|4.243\nfloat32[2]|1.414");
        clickRow(*desk.gradients, 1);
        QCOMPARE(rowsOf(*desk.tensor), "3\n3");
    }

    void storyStepsAreLinks() {
        Desk desk;
        desk.run(kOverwritten);
        QList<QAbstractButton*> links = desk.verdict->findChildren<QAbstractButton*>();
        links.removeIf([](QAbstractButton* button) { return !button->accessibleName().contains("of the story"); });
        const std::vector<StoryStep>& story = desk.document.finding()->story;
        QVERIFY(story.size() >= 3);
        QCOMPARE(links.size(), std::ssize(story));
        for (int i = 0; i < links.size(); ++i) {
            QTest::mouseClick(links[i], Qt::LeftButton);
            QCOMPARE(desk.document.step(), story[i].step);
            QVERIFY(links[i]->isChecked());
            QCOMPARE(desk.source->editor()->marks().selected.line, desk.source->editor()->marks().story[i].line);
        }
    }

    void timelineScrubs() {
        Desk desk;
        desk.run(kReentrant);
        const auto at = [&](int step) {
            return QPoint(qRound(desk.timeline->positionOf(StepId(step))), desk.timeline->height() - 10);
        };
        QTest::mousePress(desk.timeline, Qt::LeftButton, {}, at(2));
        QCOMPARE(desk.document.step(), StepId(2));
        QTest::mouseMove(desk.timeline, at(9));
        QTest::mouseRelease(desk.timeline, Qt::LeftButton, {}, at(9));
        QCOMPARE(desk.document.step(), StepId(9));
        QTest::keyClick(desk.timeline, Qt::Key_Left);
        QCOMPARE(desk.document.step(), StepId(8));
        QTest::keyClick(desk.timeline, Qt::Key_Home);
        QCOMPARE(desk.document.step(), StepId(0));
    }

    void steppingBackShowsWhatSteppingForwardDid_data() {
        QTest::addColumn<QString>("path");
        QTest::addColumn<bool>("keepGoing");
        for (QDirIterator cases("resources/examples", {"*.py"}); cases.hasNext();) {
            if (const QString path = cases.next(); !path.endsWith("_fixed.py")) {
                QTest::newRow(qPrintable(cases.fileName())) << path << false;
            }
        }
        QTest::newRow("race") << "tests/cases/semantics/core/two_errors_race.py" << true;
    }

    void steppingBackShowsWhatSteppingForwardDid() {
        QFETCH(QString, path);
        QFETCH(bool, keepGoing);
        QFile file(path);
        QVERIFY(file.open(QIODevice::ReadOnly));
        RunOptions options;
        options.keepGoing = keepGoing;
        Desk desk;
        desk.run(file.readAll(), options);
        desk.document.setStep(StepId(0));
        QStringList forward{desk.snapshot()};
        while (desk.document.timeline().canMove(Direction::Forward)) {
            desk.document.stepInto(Direction::Forward);
            forward.append(desk.snapshot());
        }
        QVERIFY(forward.first() != forward.last());
        for (; !forward.isEmpty(); desk.document.stepInto(Direction::Back)) {
            QCOMPARE(desk.snapshot(), forward.takeLast());
        }
        desk.document.setRun({});
        QCOMPARE(rowsOf(*desk.history) + rowsOf(*desk.saved) + rowsOf(*desk.tensor) + rowsOf(*desk.aliases), "");
    }

    void hiddenPanelWaitsUntilShown() {
        Desk desk;
        desk.run(kOverwritten);
        desk.saved->hide();
        desk.run(kReentrant);
        desk.goToNode("SinBackward0");
        QCOMPARE(rowsOf(*desk.saved), "");
        desk.saved->show();
        QCOMPARE(rowsOf(*desk.saved), "self|leaf|0|0|8 B|✓ held");
    }

    void usersTextStaysText() {
        const QString hostile = "<b>bold</b> &amp; <img src=x> %1 é";
        Desk desk;
        desk.run(QString("import torch\nx = torch.ones(1)\nraise ValueError('%1')\n").arg(hostile).toUtf8(), {},
                 "<i>m.py");
        QVERIFY(shownText(*named<QLabel>(*desk.verdict, "Verdict")).contains(hostile));
        for (const QWidget* widget : desk.window.findChildren<QWidget*>()) {
            QVERIFY2(!widget->toolTip().contains("<img") && !widget->toolTip().contains("<i>"),
                     qPrintable(widget->toolTip()));
        }
        QTextDocument tip;
        tip.setHtml(plainToolTip(hostile));
        QCOMPARE(tip.toPlainText(), hostile);
        QCOMPARE(toHtml("a `<b>` and " + Message::quoted("a lone ` <i>")),
                 "a <code>&lt;b&gt;</code> and a lone ` &lt;i&gt;");
        QCOMPARE(toHtml(Message::quoted("`not code`")), "`not code`");
        QCOMPARE(toHtml("a `long name`", 6), "a <code>long</code>…");
    }

    void remarksAndTheReplaysDifferenceAreShown() {
        auto trace = std::make_shared<Trace>(*runSource("m.py", kOverwritten));
        trace->remarks = {"Only steps 3 <to> 5 were kept."};
        trace->replay = ReplayCheck{.agrees = false, .opaqueOps = {"fft_r2c"}};
        trace->addGap({GapKind::ReplayDiffers, {}, "mul saved another slot"});
        Desk desk;
        desk.document.setRun(Run(trace));
        const QString shown = desk.findings->findChild<QTextBrowser*>()->toPlainText();
        for (const QString& part : QStringList{"Only steps 3 <to> 5 were kept.", "mul saved another slot", "fft_r2c"}) {
            QVERIFY2(shown.contains(part), qPrintable(part));
        }
    }

    void modelTextKeepsTheFilesHabits() {
        ModelText model;
        const QByteArray original = "\xEF\xBB\xBF"
                                    "a = 1\r\nb = '\xC2\xA0\xF0\x9F\x98\x80'\r\nc = 3";
        model.load("m.py", original);
        model.replace("a = 1\nnew = 0\nb = '\xC2\xA0\xF0\x9F\x98\x81'\nc = 3");
        QCOMPARE(model.bytes(), "\xEF\xBB\xBF"
                                "a = 1\r\nnew = 0\r\nb = '\xC2\xA0\xF0\x9F\x98\x81'\r\nc = 3");
        QCOMPARE(QList({model.lineNow(1), model.lineNow(2), model.lineNow(3), model.lineInRun(4)}),
                 QList({1, 0, 4, 3}));
        model.textDocument()->undo();
        QVERIFY(!model.isModified() && !model.isAheadOfRun());
        QCOMPARE(model.bytes(), original);

        model.load("latin1.py", "# caf\xE9\n");
        QVERIFY(!model.isEditable());
        QCOMPARE(model.bytes(), "# caf\xE9\n");
    }

    void statisticsOfAStridedView() {
        const std::vector<double> values{1, NAN, 3, -INFINITY, 0, 8};
        const Array whole = Array::fromDoubles({2, 3}, DType::Float32, values);
        const Statistics all = statisticsOf(whole);
        QCOMPARE(QList({all.nanCount, all.infCount, all.zeroCount, all.finiteCount}),
                 QList<std::int64_t>({1, 1, 1, 4}));
        QCOMPARE(QList({all.min, all.max, all.mean}), QList({0.0, 8.0, 3.0}));
        QVERIFY(std::isnan(all.norm));
        QCOMPARE(histogramOf(whole, all, 4), std::vector<std::int64_t>({2, 1, 0, 1}));

        const Statistics column = statisticsOf(whole.viewed({.sizes = {2}, .strides = {3}, .offset = 2}));
        QCOMPARE(column.norm, std::sqrt(73.0));
        QCOMPARE(column.deviation, std::sqrt(12.5));
    }

    void coverageEqualsThatOfEveryElement() {
        QRandomGenerator random(1);
        for (int round = 0; round < 300; ++round) {
            Layout view =
                Layout::contiguous({random.bounded(1, 9), random.bounded(1, 9), random.bounded(1, 9)}, DType::Float32);
            const std::int64_t elements = view.numel();
            for (int dim = 0; dim < 3; ++dim) {
                const std::int64_t start = random.bounded(static_cast<int>(view.sizes[dim]));
                const int step = random.bounded(1, 4);
                view.offset += start * view.strides[dim];
                view.sizes[dim] = (view.sizes[dim] - start + step - 1) / step;
                view.strides[dim] *= step;
            }
            const int binWidth = random.bounded(1, 6);
            std::vector<bool> expected((elements + binWidth - 1) / binWidth);
            for (std::int64_t i = 0; i < view.numel(); ++i) {
                const std::int64_t offset = view.offset + i / (view.sizes[1] * view.sizes[2]) * view.strides[0] +
                                            i / view.sizes[2] % view.sizes[1] * view.strides[1] +
                                            i % view.sizes[2] * view.strides[2];
                expected[offset / binWidth] = true;
            }
            QVERIFY(coverageOf(view, binWidth, static_cast<int>(expected.size())) == expected);
        }
    }

    void onlyTheLatestJobIsDelivered() {
        JobRunner runner;
        const auto gate = std::make_shared<QSemaphore>();
        const auto started = std::make_shared<std::atomic<int>>(0);
        QList<int> delivered;
        for (int job = 1; job <= 5; ++job) {
            runner.start(
                [gate, started, job](const JobRunner::ProgressPtr&) {
                    ++*started;
                    gate->acquire();
                    return job;
                },
                [&](int result) { delivered.append(result); });
        }
        gate->release(5);
        QTRY_VERIFY(!runner.isBusy());
        QCOMPARE(delivered, QList({5}));
        QTRY_COMPARE(started->load(), 3);

        QString reason;
        runner.start([](const JobRunner::ProgressPtr&) -> int { throw std::runtime_error("why"); }, [](int) {},
                     [&](const std::exception& error) { reason = toQString(error.what()); });
        QTRY_COMPARE(reason, "why");
    }
};

QTEST_MAIN(PanelsTest)
#include "tst_panels.moc"
