// The window on a job of three ranks, of which the last leaves out a collective.

#include "core/analysis/findings/location.h"
#include "tests/app/window_fixture.h"
#include "tests/support/processes.h"
#include "views/ranks/ranks_panel.h"

#include <QComboBox>
#include <QFileInfo>
#include <QLabel>
#include <QTableView>

using namespace retrograde;
using namespace retrograde::test;

class WindowRanksTest : public QObject, WindowFixture {
    Q_OBJECT

    RanksPanel& page() { return window_->workbench().ranks(); }
    QModelIndex cell(int row, int column) { return page().table().model()->index(row, column); }
    QString firstLine(int row, int column) { return cell(row, column).data().toString().section(u'\n', 0, 0); }
    bool pageSays(const QString& words) {
        return std::ranges::any_of(page().findChildren<QLabel*>(),
                                   [&](const QLabel* label) { return label->text().contains(words); });
    }

    QTemporaryDir job_;

private Q_SLOTS:
    void initTestCase() {
        RETROGRADE_REQUIRE_PYTHON();
        const QString script = QFileInfo("tests/app/scripts/skipped_broadcast.py").absoluteFilePath();
        ProcessOptions options{.workingFolder = job_.path()};
        options.environment.insert("GLOO_SOCKET_IFNAME", "lo");
        const ProcessResult recorded = runRetrograde({"record", "--python", testPython(), script}, options);
        QVERIFY2((recorded.out + recorded.err).contains("collective-mismatch"), recorded.out + recorded.err);
    }
    void init() {
        setUp();
        QVERIFY(open(job_.filePath("run.process0.rgz")));
    }
    void cleanup() { tearDown(); }

    void oneFileOpensTheJobAtItsFirstMismatch() {
        QCOMPARE(kind(), "collective-mismatch");
        QVERIFY(page().isVisible());
        QTRY_COMPARE(page().table().model()->rowCount(), 3);
        const int parting = page().table().currentIndex().column();
        QVERIFY(page().table().model()->headerData(parting, Qt::Horizontal).toString().startsWith(u'✕'));
        QCOMPARE(firstLine(0, parting), "broadcast");
        QCOMPARE(firstLine(2, parting), "—");
        QCOMPARE(firstLine(2, parting - 1), "all_reduce");
    }

    void aCellSelectsItsLineAndOpensItsRank() {
        QTRY_COMPARE(page().table().model()->rowCount(), 3);
        press(Qt::Key_G, Qt::ControlModifier);
        QVERIFY(!page().isVisible());
        press(Qt::Key_K, Qt::ControlModifier);
        QTRY_VERIFY(page().table().hasFocus());
        page().table().setCurrentIndex(cell(1, page().table().currentIndex().column() - 1));
        QVERIFY(pageSays("Rank 1 issues"));
        QCOMPARE(locate(*document().trace(), document().selection().stack).span.line, 13);

        QVERIFY(document().trace()->rank != 1);
        QTest::keyClick(&page().table(), Qt::Key_Return);
        QTRY_VERIFY(document().trace() && document().trace()->rank == 1);
        QCOMPARE(named<QComboBox>(*window_, "Rank")->currentText(), "Rank 1");
    }

    void aRunOfOneProcessHasNoRanks() {
        QVERIFY(open(write("model.py", kClean)));
        QVERIFY(!page().isVisible() && !named<QComboBox>(*window_, "Rank")->isVisible());
        QVERIFY(!trigger("Ranks"));
    }
};

QTEST_MAIN(WindowRanksTest)
#include "tst_window_ranks.moc"
