// With $RETROGRADE_UPDATE set, the list in the manual is rewritten from the table.

#include "core/analysis/findings/kinds.h"

#include <QFile>
#include <QTest>

using namespace retrograde;

namespace {

std::string tableOf(Severity severity) {
    const bool isError = severity == Severity::Error;
    std::string table =
        isError ? "| Error | What happened | Words in PyTorch's error | Line blamed |\n| --- | --- | --- | --- |\n"
                : std::string(severity == Severity::Warning ? "| Warning" : "| Note") +
                      " | What happened | Line blamed |\n| --- | --- | --- |\n";
    for (const KindInfo& kind : findingKinds()) {
        if (kind.severity == severity) {
            table += "| `" + std::string(kind.id) + "` | " + kind.description + " | ";
            table += (isError ? kind.pytorchWords + std::string(" | ") : "") + kind.blames + " |\n";
        }
    }
    return table;
}

} // namespace

class TestKinds : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theManualListsEveryKind() {
        QFile page("docs/findings.md");
        QVERIFY(page.open(QIODevice::ReadOnly));
        const QByteArray actual = page.readAll();
        page.close();
        const QByteArray start = "<!-- kinds -->\n";
        const qsizetype first = actual.indexOf(start);
        const qsizetype last = actual.indexOf("<!-- end of kinds -->");
        QVERIFY(first >= 0 && last > first);
        const std::string tables =
            "\n" + tableOf(Severity::Error) + "\n" + tableOf(Severity::Warning) + "\n" + tableOf(Severity::Note) + "\n";
        const QByteArray expected =
            actual.first(first) + start + QByteArray::fromStdString(tables) + actual.sliced(last);
        if (qEnvironmentVariableIsSet("RETROGRADE_UPDATE")) {
            QVERIFY(page.open(QIODevice::WriteOnly) && page.write(expected) == expected.size());
            QSKIP("written; read the diff before committing it");
        }
        QVERIFY2(actual == expected, "docs/findings.md is out of date; run this with RETROGRADE_UPDATE=1");
    }

    void onlyOurOwnWordingMarksCode() {
        const std::string name = "a`b";
        const Message message = compose("`{}.grad` is {:.2g} in {}, after {} calls of {}", name, 0.126, name, 3, "`f`");
        const std::vector<Piece> expected{{PieceKind::Code, "a`b.grad"},
                                          {PieceKind::Prose, " is "},
                                          {PieceKind::Value, "0.13"},
                                          {PieceKind::Prose, " in a`b, after 3 calls of "},
                                          {PieceKind::Code, "f"}};
        QVERIFY(message.pieces() == expected);
    }

    void aSentenceLeavesCodeAlone() {
        QCOMPARE(Message("`x` is lost").sentence().text(), "`x` is lost.");
        QCOMPARE(Message("it ends in `x.`").sentence().text(), "It ends in `x.`.");
        QCOMPARE(compose("it says: {}", Message::quoted("{why?}?")).sentence().text(), "It says: {why?}?");
    }
};

QTEST_APPLESS_MAIN(TestKinds)
#include "tst_kinds.moc"
