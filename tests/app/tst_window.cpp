#include "app/window/main_window.h"
#include "app/window/notices.h"
#include "app/window/welcome_page.h"
#include "app/window/workbench.h"
#include "tests/support/processes.h"
#include "views/document/theme.h"
#include "views/graph/graph_panel.h"
#include "views/panels/source/source_panel.h"

#include <QAbstractButton>
#include <QAbstractItemModelTester>

#include <QApplication>
#include <QDockWidget>
#include <QLabel>
#include <QLineEdit>
#include <QMessageBox>
#include <QMimeData>
#include <QSaveFile>
#include <QSettings>
#include <QTabBar>
#include <QTableView>
#include <QTemporaryDir>
#include <QTest>
#include <QTextBrowser>
#include <QWindow>

using namespace retrograde;

namespace {

#ifdef __has_feature
constexpr bool kHasThreadSanitizer = __has_feature(thread_sanitizer) != 0;
#else
constexpr bool kHasThreadSanitizer = false;
#endif

using Topic = Notices::Topic;

/// Long enough for PyTorch to start on a busy machine.
constexpr int kPatience = 120'000;

constexpr char kOverwritten[] = R"(import torch
x = torch.ones(3, requires_grad=True)
y = x.exp()
y.add_(1)
print("sum", y.sum().item() > 0)
y.cos().sum().backward()
)";

constexpr char kClean[] = R"(import torch
x = torch.ones(3, requires_grad=True)
x.sin().sum().backward()
)";

constexpr char kEndless[] = R"(import torch
x = torch.ones(2, requires_grad=True)
while True:
    y = x * 2
)";

QByteArray contentsOf(const QString& path) {
    QFile file(path);
    return file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

template <class Widget>
Widget* named(const QWidget& parent, const QString& name) {
    const auto children = parent.findChildren<Widget*>();
    const auto found =
        std::find_if(children.begin(), children.end(), [&](Widget* w) { return w->accessibleName() == name; });
    return found == children.end() ? nullptr : *found;
}

bool click(const QWidget& parent, const QString& text) {
    // What has just been added to a layout is shown by a queued call.
    QCoreApplication::processEvents();
    for (QAbstractButton* button : parent.findChildren<QAbstractButton*>()) {
        if (button->isVisible() && button->isEnabled() && button->text().remove('&') == text) {
            QTest::mouseClick(button, Qt::LeftButton);
            return true;
        }
    }
    return false;
}

/// Answers the question about unsaved edits, which blocks its caller.
void answerNext(QMessageBox::StandardButton answer) {
    QTimer::singleShot(0, [answer] {
        auto* question = qobject_cast<QMessageBox*>(QApplication::activeModalWidget());
        QVERIFY(question);
        question->button(answer)->click();
    });
}

} // namespace

class WindowTest : public QObject {
    Q_OBJECT

    Document& document() { return window_->session().document(); }
    CodeEditor& editor() { return *window_->workbench().source().editor(); }
    QString notice(Topic topic) { return window_->notices().text(topic); }
    QString kind() {
        return document().finding() != nullptr ? QString::fromStdString(document().finding()->kind) : "none";
    }

    void start(const RunOptions& options = {}) {
        window_.reset();
        store_.emplace(folder_->filePath("settings.ini"), QSettings::IniFormat);
        window_.emplace(*store_, options);
        for (const QTableView* table : window_->findChildren<QTableView*>()) {
            new QAbstractItemModelTester(table->model(), QAbstractItemModelTester::FailureReportingMode::QtTest,
                                         table->model());
        }
        window_->showNormal();
        window_->resize(1366, 768);
        QVERIFY(QTest::qWaitForWindowActive(&*window_));
    }

    QString write(const QString& name, const QByteArray& text) {
        QSaveFile file(folder_->filePath(name));
        return file.open(QIODevice::WriteOnly) && file.write(text) >= 0 && file.commit() ? file.fileName() : QString();
    }

    bool settle() {
        return QTest::qWaitFor(
            [&] {
                return !window_->session().runner().isBusy() && !window_->session().isTryingFixes() &&
                       !window_->workbench().graph().isBusy();
            },
            kPatience);
    }

    bool open(const QString& path) {
        window_->open(path);
        return settle();
    }

    void press(int key, Qt::KeyboardModifiers modifiers = {}) {
        window_->activateWindow();
        QVERIFY(QTest::qWaitForWindowActive(&*window_));
        QTest::keyClick(window_->focusWidget(), static_cast<Qt::Key>(key), modifiers);
    }

    bool trigger(const QString& text) {
        for (QAction* action : window_->findChildren<QAction*>()) {
            if (action->iconText() == text && action->isEnabled()) {
                action->trigger();
                return true;
            }
        }
        return false;
    }

    QDialog* dialog() { return qobject_cast<QDialog*>(QApplication::activeModalWidget()); }

    /// The node that the graph highlights, once it has caught up.
    QString highlighted() {
        settle();
        const NodeId node = window_->workbench().graph().highlightedNode();
        return node ? QString::fromStdString(document().trace()->nodes[node].name.str()) : "none";
    }

    void typeAtEnd(const QString& text) {
        press(Qt::Key_1, Qt::ControlModifier);
        press(Qt::Key_End, Qt::ControlModifier);
        QTest::keyClicks(&editor(), text);
    }

    std::optional<QTemporaryDir> folder_;
    std::optional<QSettings> store_;
    std::optional<MainWindow> window_;

private Q_SLOTS:
    void init() {
        folder_.emplace();
        qputenv("XDG_DATA_HOME", folder_->filePath("data").toUtf8());
        qputenv("XDG_CONFIG_HOME", folder_->filePath("config").toUtf8());
        start();
    }

    void cleanup() {
        window_.reset();
        store_.reset();
    }

    void welcomePageOpensEachExample() {
        QVERIFY(bundledExamples().size() >= 4);
        for (const Example& example : bundledExamples()) {
            QAbstractButton* card = named<QAbstractButton>(*window_, example.title);
            QVERIFY(card != nullptr && card->isVisible());
            QTest::mouseClick(card, Qt::LeftButton);
            QVERIFY(settle() && document().trace());
            QVERIFY(window_->windowTitle().startsWith(QFileInfo(example.path).fileName()));
            if (!example.fixedPath.isEmpty()) {
                QVERIFY2(kind() != "none", qPrintable(example.title));
                QVERIFY(open(example.fixedPath));
                QCOMPARE(kind(), "none");
            }
            press(Qt::Key_W, Qt::ControlModifier);
        }
    }

    void thePartitionCasesOpen() {
        const QFileInfoList cases = QDir("tests/cases/partition").entryInfoList({"*.py"});
        QVERIFY(cases.size() >= 13);
        for (const QFileInfo& each : cases) {
            QVERIFY2(open(each.absoluteFilePath()) && document().trace(), qPrintable(notice(Topic::Run)));
            press(Qt::Key_F10);
            QVERIFY2(highlighted() != "none", qPrintable(each.fileName()));
        }
    }

    void opensOnTheFailingNodeAndTheCulpritLine() {
        QVERIFY(open(write("a [*] b.py", kOverwritten)));
        QCOMPARE(window_->windowHandle()->title(), "a [*] b.py");
        QCOMPARE(kind(), "saved-tensor-modified");
        QCOMPARE(highlighted(), "ExpBackward0");
        QCOMPARE(document().stateOf(document().selection().node), NodeState::Failed);
        QCOMPARE(editor().marks().selected.line, 4);
        QCOMPARE(window_->workbench().output().toPlainText(), "sum True\n");

        press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(highlighted(), "AddBackward0");
        press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(highlighted(), "CosBackward0");
        press(Qt::Key_F10);
        QCOMPARE(highlighted(), "AddBackward0");
        press(Qt::Key_F2);
        QCOMPARE(highlighted(), "ExpBackward0");
        press(Qt::Key_F7);
        QCOMPARE(editor().marks().stepLine, 4);
        press(Qt::Key_1, Qt::AltModifier);
        QCOMPARE(editor().marks().stepLine, 3);
    }

    void stepsIntoAndOutOfAReentrantBackward() {
        QVERIFY(open(":/examples/reentrant_backward_fixed.py"));
        const auto depth = [&] { return document().trace()->steps[document().step()].depth; };
        QCOMPARE(highlighted(), "SumBackward0");
        press(Qt::Key_B, Qt::ControlModifier);
        QTest::keyClicks(window_->focusWidget(), "RunsInnerGraphBackward");
        QTest::keyClick(named<QLineEdit>(*window_, "Op or node type to stop at"), Qt::Key_Return);
        press(Qt::Key_F8);
        QCOMPARE(highlighted(), "RunsInnerGraphBackward");
        const StepId outer = document().step();

        press(Qt::Key_F11);
        press(Qt::Key_F11);
        QCOMPARE(highlighted(), "MulBackward0");
        QCOMPARE(depth(), 1);
        press(Qt::Key_F12);
        QCOMPARE(highlighted(), "AccumulateGrad");
        QCOMPARE(depth(), 0);
        const StepId after = document().step();
        press(Qt::Key_F11, Qt::ShiftModifier);
        QCOMPARE(depth(), 1);
        press(Qt::Key_F12, Qt::ShiftModifier);
        QCOMPARE(document().step(), outer);
        press(Qt::Key_F10);
        QCOMPARE(document().step(), after);
    }

    void stopsAtEachKindOfBreakpoint() {
        QVERIFY(open(write("m.py", kOverwritten)));
        const auto backTo = [&] {
            press(Qt::Key_F2);
            press(Qt::Key_F8, Qt::ShiftModifier);
            const QString place = QString("%1 on line %2").arg(highlighted()).arg(editor().marks().stepLine);
            press(Qt::Key_F9, Qt::ControlModifier | Qt::ShiftModifier);
            press(Qt::Key_F2);
            return place;
        };
        press(Qt::Key_F9);
        QCOMPARE(backTo(), "ExpBackward0 on line 3");
        press(Qt::Key_F7, Qt::ShiftModifier);
        QCOMPARE(backTo(), "AddBackward0 on line 4");
        QTest::mouseClick(editor().gutter(), Qt::LeftButton, {}, QPoint(5, editor().middleOf(6)));
        QCOMPARE(editor().marks().breakpoints, std::vector{6});
        QCOMPARE(backTo(), "CosBackward0 on line 6");
        QVERIFY(document().timeline().breakpoints().empty());

        QVERIFY(open(":/examples/masked_log.py"));
        document().setStep(StepId(0));
        press(Qt::Key_F9, Qt::ShiftModifier);
        press(Qt::Key_F8);
        QCOMPARE(document().trace()->steps[document().step()].kind, StepKind::Op);
        QCOMPARE(highlighted(), "LogBackward0");
        press(Qt::Key_F8);
        QCOMPARE(document().trace()->steps[document().step()].kind, StepKind::Node);
    }

    void playRunsToABreakpoint() {
        QVERIFY(open(write("m.py", kClean)));
        document().toggleBreakpoint(Breakpoint::onOpType("sum"));
        const StepId hit = document().timeline().hitsOf(0).front();
        press(Qt::Key_F8);
        press(Qt::Key_Space, Qt::ControlModifier);
        QCOMPARE(document().step(), StepId(0));
        QTRY_COMPARE(document().step(), hit);
        QTest::qWait(700);
        QCOMPARE(document().step(), hit);
    }

    void editsRunWithF5AndKeepTheirBreakpoints() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path));
        QTest::mouseClick(editor().gutter(), Qt::LeftButton, {}, QPoint(5, editor().middleOf(3)));
        press(Qt::Key_1, Qt::ControlModifier);
        press(Qt::Key_Home, Qt::ControlModifier);
        press(Qt::Key_Return);
        typeAtEnd("x.add_(1)");
        QTRY_VERIFY(window_->isWindowModified());
        press(Qt::Key_F5);
        QVERIFY(settle());
        QCOMPARE(kind(), "leaf-modified");
        QCOMPARE(editor().marks().breakpoints, std::vector{4});
        QCOMPARE(contentsOf(path), kClean);
        press(Qt::Key_S, Qt::ControlModifier);
        QCOMPARE(contentsOf(path), '\n' + QByteArray(kClean) + "x.add_(1)");
        QTRY_VERIFY(!window_->isWindowModified());
    }

    void reloadsOnChangeUnlessThereAreEdits() {
        QVERIFY(open(write("m.py", kClean)));
        write("m.py", kOverwritten);
        QTRY_COMPARE(kind(), "saved-tensor-modified");
        typeAtEnd("# mine");
        write("m.py", kClean);
        QTRY_VERIFY(notice(Topic::Disk).contains("unsaved edits"));
        QVERIFY(editor().toPlainText().endsWith("# mine"));
        QVERIFY(click(window_->notices(), "Reload"));
        QTRY_COMPARE(kind(), "none");
        press(Qt::Key_Z, Qt::ControlModifier);
        QVERIFY(editor().toPlainText().endsWith("# mine"));
    }

    void unsavedEditsAreNeverLost() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path));
        typeAtEnd("# mine");
        answerNext(QMessageBox::Cancel);
        QVERIFY(!window_->close());
        answerNext(QMessageBox::Cancel);
        QVERIFY(open(write("other.py", kOverwritten)));
        QCOMPARE(window_->session().path(), path);

        // The window goes without being closed, as in a crash.
        QTest::qWait(800);
        start();
        QVERIFY(open(path));
        QVERIFY(editor().toPlainText().endsWith("# mine"));
        answerNext(QMessageBox::Save);
        QVERIFY(window_->close());
        QVERIFY(contentsOf(path).endsWith("# mine"));
    }

    void aFailedSaveKeepsTheEdits() {
        QDir(folder_->path()).mkdir("gone");
        QVERIFY(open(write("gone/m.py", kClean)));
        typeAtEnd("# mine");
        QVERIFY(QDir(folder_->filePath("gone")).removeRecursively());
        answerNext(QMessageBox::Save);
        QVERIFY(!window_->close());
        QVERIFY(notice(Topic::File).contains("cannot be saved"));
        QVERIFY(window_->session().model().isModified());
    }

    void badInputNamesItsCause() {
        QVERIFY(open(write("m.py", kClean)));
        QVERIFY(open(folder_->filePath("missing.py")));
        QVERIFY(notice(Topic::File).contains("missing.py"));
        QVERIFY(document().trace());

        QVERIFY(open(write("syntax.py", "import torch\nx = (1 +\n")));
        QVERIFY2(notice(Topic::Run).startsWith("syntax.py:"), qPrintable(notice(Topic::Run)));
        QVERIFY(editor().isVisible() && !editor().marks().story.empty());

        QVERIFY(open(write("broken.rgz", "PK not a zip")));
        QVERIFY(notice(Topic::Run).startsWith("broken.rgz: "));
        QVERIFY(window_->findChild<WelcomePage*>()->isVisible());
    }

    void offersShapesOnlyWhenValuesDoNotFit() {
        QVERIFY(open(write(
            "m.py", "import torch\nx = torch.zeros(10**12, requires_grad=True)\nx.exp().add_(1).sum().backward()\n")));
        QVERIFY(!document().trace());
        QVERIFY(click(window_->notices(), "Run on shapes only"));
        QVERIFY(settle());
        QCOMPARE(kind(), "saved-tensor-modified");
    }

    void aRunCanBeCancelledReplacedOrClosedOn() {
        const QString endless = write("endless.py", kEndless);
        const auto startEndless = [&] {
            window_->open(endless);
            const auto progress = window_->session().runner().progress();
            return QTest::qWaitFor([&] { return progress->opsDone > 0; }) ? progress : nullptr;
        };
        auto progress = startEndless();
        press(Qt::Key_F5, Qt::ShiftModifier);
        QVERIFY(progress->cancelled && !document().trace());

        progress = startEndless();
        QVERIFY(open(write("m.py", kOverwritten)));
        QVERIFY(progress->cancelled);
        QCOMPARE(kind(), "saved-tensor-modified");

        progress = startEndless();
        QVERIFY(window_->close());
        window_.reset();
        QVERIFY(progress->cancelled);
        QTRY_COMPARE(progress.use_count(), 1);
    }

    void droppedFileOpens() {
        QMimeData data;
        data.setUrls({QUrl::fromLocalFile(write("dropped é.py", kOverwritten))});
        QDragEnterEvent enter({20, 80}, Qt::CopyAction, &data, Qt::LeftButton, {});
        QDropEvent drop({20, 80}, Qt::CopyAction, &data, Qt::LeftButton, {});
        QApplication::sendEvent(&*window_, &enter);
        QApplication::sendEvent(&*window_, &drop);
        QTRY_COMPARE(kind(), "saved-tensor-modified");
    }

    void racingErrorsReplayInEitherOrder() {
        QVERIFY(open(QFileInfo("tests/cases/semantics/core/two_errors_race.py").absoluteFilePath()));
        QCOMPARE(document().findings().size(), 1);
        QVERIFY(trigger("Keep Going After Errors") && settle());
        QCOMPARE(document().findings().size(), 2);
        const QString first = kind();
        press(Qt::Key_F4);
        const QString second = kind();
        QVERIFY(first != second);
        auto* details = named<QTextBrowser>(*window_, "Details of the finding");
        for (const QString& expected : {second, first}) {
            QVERIFY(details->toHtml().contains("href=\"first:1\""));
            Q_EMIT details->anchorClicked(QUrl("first:1"));
            QVERIFY(settle());
            QCOMPARE(kind(), expected);
        }
    }

    void gradcheckIsInTheMenu() {
        QVERIFY(open(write("m.py", R"(import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad
Square.apply(torch.tensor([2.0, 3.0], requires_grad=True)).sum().backward()
)")));
        QCOMPARE(kind(), "none");
        QVERIFY(trigger("Check Custom Gradients") && settle());
        QCOMPARE(kind(), "wrong-gradient");
    }

    void aFixIsPreviewedAppliedAndUndone() {
        const QByteArray original = QByteArray(kOverwritten).replace('\n', "\r\n");
        const QString path = write("m.py", original);
        QVERIFY(open(path));
        QVERIFY(click(*window_, "✓ Verified fix…"));
        QVERIFY(named<QPlainTextEdit>(*dialog(), "Patch")->toPlainText().contains("\n-y.add_(1)\n+"));
        QTest::keyClick(dialog(), Qt::Key_Return);
        QVERIFY(settle());
        QCOMPARE(kind(), "none");
        QCOMPARE(window_->session().model().bytes().count("\r\n"), window_->session().model().bytes().count('\n'));
        QCOMPARE(contentsOf(path), original);

        QVERIFY(click(window_->notices(), "Undo") && settle());
        QCOMPARE(kind(), "saved-tensor-modified");
        QCOMPARE(window_->session().model().bytes(), original);

        typeAtEnd("# the patch no longer fits");
        press(Qt::Key_F6);
        QVERIFY(!click(*dialog(), "Apply and Run"));
    }

    void shrinksToAScriptThatOpens() {
        QVERIFY(open(write("m.py", kOverwritten)));
        QTimer::singleShot(0, this, [this] { dialog()->accept(); });
        QVERIFY(trigger("Shrink to a Minimal Script…"));
        QTRY_VERIFY_WITH_TIMEOUT(notice(Topic::Task).contains("has the same error"), kPatience);
        QVERIFY(click(window_->notices(), "Open it") && settle());
        QCOMPARE(window_->session().fileName(), "m_minimal.py");
        QCOMPARE(kind(), "saved-tensor-modified");
    }

    void inputsDialogSetsTheRunOptions() {
        QVERIFY(open(write("model.onnx", "not a model")));
        QVERIFY(click(window_->notices(), "Choose inputs…"));
        QTest::keyClicks(named<QLineEdit>(*dialog(), "Dynamic sizes"), "batch=8, seq");
        QVERIFY(!click(*dialog(), "Run"));
        QTest::keyClicks(named<QLineEdit>(*dialog(), "Dynamic sizes"), " = 128");
        named<QLineEdit>(*dialog(), "Inputs")->setText(folder_->filePath("inputs.npz"));
        named<QLineEdit>(*dialog(), "Seed")->setText("7");
        QVERIFY(click(*dialog(), "Run") && settle());
        const RunOptions& options = window_->session().options();
        QVERIFY(options.dynamicSizes == (std::map<std::string, std::int64_t>{{"batch", 8}, {"seq", 128}}));
        QCOMPARE(QString::fromStdString(options.inputsPath), folder_->filePath("inputs.npz"));
        QCOMPARE(options.seed, 7);

        // They are choices for one model.
        QVERIFY(open(write("m.py", kClean)));
        QVERIFY(options.dynamicSizes.empty() && options.inputsPath.empty());
    }

    void partitionOpensInAWindowOfItsOwn() {
        QVERIFY(open(write("m.py", kClean)));
        press(Qt::Key_P, Qt::ControlModifier);
        const QWidgetList windows = QApplication::topLevelWidgets();
        QVERIFY(std::any_of(windows.begin(), windows.end(), [](const QWidget* window) {
            return window->inherits("retrograde::PartitionPanel") && window->isVisible();
        }));
    }

    void exportsAReport() {
        QVERIFY(open(write("m.py", kOverwritten)));
        press(Qt::Key_E, Qt::ControlModifier);
        named<QLineEdit>(*dialog(), "Report")->setText(folder_->filePath("report.txt"));
        QVERIFY(!click(*dialog(), "Export"));
        named<QLineEdit>(*dialog(), "Report")->setText(folder_->filePath("report.md"));
        QVERIFY(click(*dialog(), "Export"));
        QTRY_VERIFY_WITH_TIMEOUT(notice(Topic::Task).contains("report.md"), kPatience);
        QVERIFY(contentsOf(folder_->filePath("report.md")).contains("ExpBackward0"));
    }

    void recordsOnlyOnceTheUserAgrees() {
        if (kHasThreadSanitizer) {
            QSKIP("ThreadSanitizer aborts in the clone() with which QProcess starts a child.");
        }
        RETROGRADE_REQUIRE_PYTHON();
        const QString marker = folder_->filePath("ran");
        QVERIFY(
            open(write("train.py", "import sys\nopen('ran', 'w').write(sys.argv[1])\n" + QByteArray(kOverwritten))));
        QVERIFY(click(window_->notices(), "Record it…"));
        named<QLineEdit>(*dialog(), "Interpreter")->setText(folder_->filePath("no-python"));
        QVERIFY(click(*dialog(), "Record"));
        QVERIFY(named<QLabel>(*dialog(), "Status")->text().contains("no such Python"));
        QVERIFY(!QFileInfo::exists(marker));

        named<QLineEdit>(*dialog(), "Interpreter")->setText(test::testPython());
        named<QLineEdit>(*dialog(), "Arguments")->setText("\"two words\"");
        QVERIFY(click(*dialog(), "Record"));
        QTRY_COMPARE_WITH_TIMEOUT(kind(), "saved-tensor-modified", kPatience);
        QCOMPARE(contentsOf(marker), "two words");
        QCOMPARE(window_->session().fileName(), "train.rgz");
        QVERIFY(window_->workbench().output().toPlainText().contains("sum True"));
        QVERIFY(editor().isReadOnly());
        QCOMPARE(editor().marks().selected.line, 6);
    }

    void recordingCanBeCancelled() {
        if (kHasThreadSanitizer) {
            QSKIP("ThreadSanitizer aborts in the clone() with which QProcess starts a child.");
        }
        RETROGRADE_REQUIRE_PYTHON();
        press(Qt::Key_R, Qt::ControlModifier);
        named<QLineEdit>(*dialog(), "Script")
            ->setText(write("slow.py", "import time\nprint('started')\ntime.sleep(600)\n"));
        named<QLineEdit>(*dialog(), "Interpreter")->setText(test::testPython());
        QVERIFY(click(*dialog(), "Record"));
        const auto* output = named<QPlainTextEdit>(*dialog(), "Output of the script");
        QTRY_VERIFY_WITH_TIMEOUT(output->toPlainText().contains("started"), kPatience);
        QVERIFY(click(*dialog(), "Cancel"));
        QTRY_VERIFY_WITH_TIMEOUT(dialog() == nullptr, kPatience);
        QVERIFY(!window_->session().isOpen());
    }

    void remembersDocksThemeAndFiles() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path));
        QVERIFY(trigger("Dark"));
        window_->findChild<QDockWidget*>("tensor")->close();
        QVERIFY(window_->close());
        QApplication::setPalette(Theme::light().palette());

        start();
        QVERIFY(Theme::of(window_->palette()).isDark);
        QTest::mouseClick(named<QAbstractButton>(*window_, "m.py"), Qt::LeftButton);
        QVERIFY(settle());
        QCOMPARE(window_->session().path(), path);
        QVERIFY(!window_->findChild<QDockWidget*>("tensor")->isVisible());
        QVERIFY(window_->findChild<QDockWidget*>("findings")->isVisible());
        press(Qt::Key_3, Qt::ControlModifier);
        QVERIFY(window_->findChild<QDockWidget*>("tensor")->widget()->isVisible());
    }

    void readsTheSettingsOfVersion1() {
        const Settings settings = Settings::load(QSettings("tests/app/settings/version_1.ini", QSettings::IniFormat));
        QCOMPARE(settings.theme, ThemeChoice::Dark);
        QCOMPARE(settings.recentFiles, QStringList({"/home/user/train.rgz", "/home/user/a, b/model.py"}));
        QCOMPARE(settings.python, "/home/user/venv/bin/python");
        QVERIFY(!settings.reloadOnChange);
    }

    void leavesNewerSettingsAlone() {
        const QByteArray newer = "[General]\nversion=2\n\n[window]\ntheme=dark\n";
        QSettings store(write("newer.ini", newer), QSettings::IniFormat);
        QCOMPARE(Settings::load(store).theme, ThemeChoice::System);
        Settings().save(store);
        store.sync();
        QCOMPARE(contentsOf(store.fileName()), newer);
    }

    void everyKeyIsListedAndMeansOneThing() {
        press(Qt::Key_F1);
        const QString listed = named<QTextBrowser>(*window_, "Keyboard Shortcuts")->toPlainText();
        QStringList seen;
        for (const QAction* action : window_->findChildren<QAction*>()) {
            for (const QKeySequence& keys : action->shortcuts()) {
                const QString text = keys.toString(QKeySequence::NativeText);
                if (action->shortcutContext() == Qt::WindowShortcut) {
                    QVERIFY2(!seen.contains(text), qPrintable(text));
                    QVERIFY2(listed.contains(text) || action->text().startsWith("Story Step"), qPrintable(text));
                    seen.append(text);
                }
            }
        }
        QVERIFY(seen.size() > 30);
    }

    void everyControlHasAName() {
        QVERIFY(open(write("m.py", kOverwritten)));
        for (const QWidget* widget : window_->findChildren<QWidget*>()) {
            const auto* button = qobject_cast<const QAbstractButton*>(widget);
            const bool isQtsOwn = widget->objectName().startsWith("qt_") || widget->inherits("QTabBar") ||
                                  qobject_cast<const QTabBar*>(widget->parent()) || widget->window() != &*window_;
            if ((widget->focusPolicy() & Qt::TabFocus) != 0 && widget->focusProxy() == nullptr && widget->isVisible() &&
                !isQtsOwn) {
                QVERIFY2(!widget->accessibleName().isEmpty() || (button != nullptr && !button->text().isEmpty()),
                         widget->metaObject()->className());
            }
        }
    }
};

QTEST_MAIN(WindowTest)
#include "tst_window.moc"
