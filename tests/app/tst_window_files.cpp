// Opening, running, editing and saving a file.

#include "app/window/welcome_page.h"
#include "tests/app/window_fixture.h"

#include <QDir>
#include <QDropEvent>
#include <QMessageBox>
#include <QMimeData>

using namespace retrograde;
using namespace retrograde::test;

namespace {

constexpr char kEndless[] = R"(import torch
x = torch.ones(2, requires_grad=True)
while True:
    y = x * 2
)";

/// Answers the question about unsaved edits, which blocks its caller.
void answerNext(QMessageBox::StandardButton answer) {
    QTimer::singleShot(0, [answer] {
        auto* question = qobject_cast<QMessageBox*>(QApplication::activeModalWidget());
        QVERIFY(question);
        question->button(answer)->click();
    });
}

} // namespace

class WindowFilesTest : public QObject, WindowFixture {
    Q_OBJECT

private Q_SLOTS:
    void init() { setUp(); }
    void cleanup() { tearDown(); }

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

        press(Qt::Key_W, Qt::ControlModifier);
        QVERIFY(open(write("broken.rgz", "PK not a zip")));
        QVERIFY(notice(Topic::Run).startsWith("broken.rgz: "));
        QVERIFY(window_->findChild<WelcomePage*>()->isVisible());
    }

    void aFileThatDoesNotOpenCostsNothing() {
        const QString path = write("m.py", kOverwritten);
        QVERIFY(open(path));
        QVERIFY(open(write("broken.rgz", "PK not a zip")));
        QVERIFY(notice(Topic::File).startsWith("broken.rgz: "));
        QCOMPARE(kind(), "saved-tensor-modified");
        QCOMPARE(window_->session().path(), path);
        QCOMPARE(Settings::load(*store_).recentFiles, QStringList{path});
    }

    void aFileThatIsMovedAwayCanBeSavedAgain() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path) && QFile::remove(path));
        QTRY_VERIFY(notice(Topic::Disk).contains("moved or deleted"));
        answerNext(QMessageBox::Save);
        QVERIFY(window_->close());
        QCOMPARE(contentsOf(path), kClean);
    }

    void savingOverAChangeFromOutsideAsksFirst() {
        const QString path = write("m.py", kClean);
        QVERIFY(open(path));
        typeAtEnd("# mine");
        write("m.py", kOverwritten);
        answerNext(QMessageBox::Cancel);
        QVERIFY(trigger("Save"));
        QCOMPARE(contentsOf(path), kOverwritten);
        answerNext(QMessageBox::Save);
        QVERIFY(trigger("Save"));
        QVERIFY(contentsOf(path).endsWith("# mine"));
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
};

QTEST_MAIN(WindowFilesTest)
#include "tst_window_files.moc"
