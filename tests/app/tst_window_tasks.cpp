// What the window does through a dialog: fix, shrink, export and record.

#include "tests/app/window_fixture.h"
#include "tests/support/processes.h"

#include <QCheckBox>
#include <QDir>
#include <QLabel>
#include <QLineEdit>

using namespace retrograde;
using namespace retrograde::test;

namespace {

#ifdef __has_feature
constexpr bool kHasThreadSanitizer = __has_feature(thread_sanitizer) != 0;
#else
constexpr bool kHasThreadSanitizer = false;
#endif

} // namespace

class WindowTasksTest : public QObject, WindowFixture {
    Q_OBJECT

private Q_SLOTS:
    void init() { setUp(); }
    void cleanup() { tearDown(); }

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
        QTimer::singleShot(0, this, [] { dialog()->accept(); });
        QVERIFY(trigger("Shrink to a Minimal Script…"));
        QTRY_VERIFY_WITH_TIMEOUT(notice(Topic::Task).contains("has the same error"), kPatience);
        QVERIFY(click(window_->notices(), "Open it") && settle());
        QCOMPARE(window_->session().fileName(), "m_minimal.py");
        QCOMPARE(kind(), "saved-tensor-modified");
    }

    void aWarningShrinksToo() {
        QFile example(":/examples/masked_log.py");
        QVERIFY(example.open(QIODevice::ReadOnly) && open(write("m.py", example.readAll())));
        QTimer::singleShot(0, this, [] { dialog()->accept(); });
        QVERIFY(trigger("Shrink to a Minimal Script…"));
        QTRY_VERIFY_WITH_TIMEOUT(notice(Topic::Task).contains("has the same warning"), kPatience);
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
        QVERIFY(QFile::link("m.py", folder_->filePath("link.md")));
        named<QLineEdit>(*dialog(), "Report")->setText(folder_->filePath("link.md"));
        QVERIFY(!click(*dialog(), "Replace"));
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

        named<QLineEdit>(*dialog(), "Interpreter")->setText(testPython());
        named<QLineEdit>(*dialog(), "Arguments")->setText("\"two words\"");
        QVERIFY(click(*dialog(), "Record"));
        QTRY_COMPARE_WITH_TIMEOUT(kind(), "saved-tensor-modified", kPatience);
        QCOMPARE(contentsOf(marker), "two words");
        QCOMPARE(window_->session().fileName(), "train.rgz");
        QVERIFY(window_->workbench().output().toPlainText().contains("sum True"));
        QVERIFY(editor().isReadOnly());
        QCOMPARE(editor().marks().selected.line, 6);
    }

    void aFaultInAPackageOpensOnThePackagesLine() {
        if (kHasThreadSanitizer) {
            QSKIP("ThreadSanitizer aborts in the clone() with which QProcess starts a child.");
        }
        RETROGRADE_REQUIRE_PYTHON();
        QDir(folder_->path()).mkdir("site-packages");
        write("site-packages/fitter.py", kOverwritten);
        const QString script = write("train.py", "import sys\nsys.path.append('site-packages')\nimport fitter\n");
        press(Qt::Key_R, Qt::ControlModifier);
        named<QLineEdit>(*dialog(), "Script")->setText(script);
        named<QLineEdit>(*dialog(), "Interpreter")->setText(testPython());
        named<QLineEdit>(*dialog(), "Recording")->setText(script);
        QVERIFY(click(*dialog(), "Record"));
        QVERIFY(named<QLabel>(*dialog(), "Status")->text().contains("will not be overwritten"));

        named<QLineEdit>(*dialog(), "Recording")->setText(folder_->filePath("run1"));
        QVERIFY(click(*dialog(), "Record"));
        QTRY_COMPARE_WITH_TIMEOUT(kind(), "saved-tensor-modified", kPatience);
        QCOMPARE(editor().toPlainText(), kOverwritten);
        QCOMPARE(editor().marks().selected.line, 4);
        const auto labels = window_->workbench().source().findChildren<QLabel*>();
        QVERIFY(std::any_of(labels.begin(), labels.end(), [](const QLabel* label) {
            return label->text().endsWith("called from train.py:3:  import fitter");
        }));
    }

    void recordingCanBeCancelled() {
        if (kHasThreadSanitizer) {
            QSKIP("ThreadSanitizer aborts in the clone() with which QProcess starts a child.");
        }
        RETROGRADE_REQUIRE_PYTHON();
        press(Qt::Key_R, Qt::ControlModifier);
        named<QLineEdit>(*dialog(), "Script")
            ->setText(write("slow.py", "import time\nprint('started')\ntime.sleep(600)\n"));
        named<QLineEdit>(*dialog(), "Interpreter")->setText(testPython());
        QVERIFY(click(*dialog(), "Record"));
        const auto* output = named<QPlainTextEdit>(*dialog(), "Output of the script");
        QTRY_VERIFY_WITH_TIMEOUT(output->toPlainText().contains("started"), kPatience);
        QVERIFY(click(*dialog(), "Cancel"));
        QTRY_VERIFY_WITH_TIMEOUT(dialog() == nullptr, kPatience);
        QVERIFY(!window_->session().isOpen());
        QVERIFY(!QFileInfo::exists(folder_->filePath("slow.rgz")));
    }

    void aRecordedProgramIsPatchedTriedAndRecordedAgain() {
        if (kHasThreadSanitizer) {
            QSKIP("ThreadSanitizer aborts in the clone() with which QProcess starts a child.");
        }
        RETROGRADE_REQUIRE_PYTHON();
        QDir(folder_->path()).mkdir("lab");
        const QString source = write("lab/train.py", kOverwritten);
        press(Qt::Key_R, Qt::ControlModifier);
        named<QLineEdit>(*dialog(), "Script")->setText("lab.train");
        dialog()->findChild<QCheckBox*>()->setChecked(true);
        named<QLineEdit>(*dialog(), "Working folder")->setText(folder_->path());
        named<QLineEdit>(*dialog(), "Interpreter")->setText(testPython());
        QVERIFY(click(*dialog(), "Record"));
        QTRY_COMPARE_WITH_TIMEOUT(kind(), "saved-tensor-modified", kPatience);
        QVERIFY(settle() && click(*window_, "Suggested fix…"));
        const QDialog* preview = dialog();
        QVERIFY(click(*preview, "Try Under PyTorch…"));
        QVERIFY(named<QLabel>(*dialog(), "What will be run")->text().contains("-m lab.train"));
        QVERIFY(click(*dialog(), "Run the Trial"));
        QTRY_VERIFY_WITH_TIMEOUT(dialog() == preview, kPatience);
        QVERIFY(document().finding()->fixes.front().verified);
        QCOMPARE(contentsOf(source), kOverwritten);

        QVERIFY(click(*preview, "Apply to My Files"));
        QVERIFY(!contentsOf(source).contains("add_"));
        press(Qt::Key_R, Qt::ControlModifier | Qt::ShiftModifier);
        QTRY_VERIFY_WITH_TIMEOUT(window_->session().fileName() == "train-2.rgz" && document().trace(), kPatience);
        QCOMPARE(kind(), "none");
        press(Qt::Key_F6, Qt::ShiftModifier);
        QCOMPARE(contentsOf(source), kOverwritten);
    }
};

QTEST_MAIN(WindowTasksTest)
#include "tst_window_tasks.moc"
