#include "core/analysis/fixes/diff.h"
#include "tests/support/processes.h"

#include <QFile>
#include <QTemporaryDir>
#include <QTest>

#include <random>

using namespace retrograde;

namespace {

/// What `patch` makes of `before` with our diff, or its complaint.
QByteArray patched(const QByteArray& before, const QByteArray& after) {
    const QTemporaryDir folder;
    QFile file(folder.filePath("my model.py"));
    if (!file.open(QIODevice::WriteOnly) || file.write(before) != before.size()) {
        return "not written";
    }
    file.close();
    const std::string diff = fixes::Diff(before.constData(), after.constData()).unified("my model.py");
    const test::ProcessResult result =
        test::runProcess("patch", {"-p1", "--binary", "--fuzz=0"},
                         {.workingFolder = folder.path(), .input = QByteArray::fromStdString(diff)});
    return result.status == 0 && file.open(QIODevice::ReadOnly) ? file.readAll() : result.out + result.err;
}

} // namespace

class DiffTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void removedLinesComeFirst() {
        const fixes::Diff diff("a\nb\nc\nd\ne\nf", "a\nb\nc\nd\nE\n\nF\nf");
        QCOMPARE(
            diff.unified("m.py"),
            "--- a/m.py\n+++ b/m.py\n@@ -2,5 +2,7 @@\n b\n c\n d\n-e\n+E\n+\n+F\n f\n\\ No newline at end of file\n");
        QCOMPARE(diff.lineAfter(5), 5);
        QCOMPARE(diff.lineAfter(6), 8);
    }

    void patchAppliesIt() {
        std::mt19937 random(1);
        for (int round = 0; round < 60; ++round) {
            const QByteArray ending = round % 2 == 0 ? "\n" : "\r\n";
            QByteArray before;
            QByteArray after = "changed" + ending;
            for (unsigned lines = random() % 30; lines > 0; --lines) {
                const QByteArray line = QByteArray::number(static_cast<int>(random() % 4)) + ending;
                before += random() % 10 != 0 ? line : QByteArray();
                after += random() % 10 != 0 ? line : QByteArray();
            }
            before += random() % 3 == 0 ? "last" : "";
            after += random() % 3 == 0 ? "last" : "";
            QCOMPARE(patched(before, after), after);
        }
    }
};

QTEST_GUILESS_MAIN(DiffTest)
#include "tst_diff.moc"
