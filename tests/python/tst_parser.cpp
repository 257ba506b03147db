// What Python's own parser cannot be asked: errors, depth, pasted text, and the ways from a run into the tree.

#include "core/python/parse.h"
#include "core/python/source_map.h"
#include "core/python/text.h"
#include "core/python/walk.h"

#include <QFile>
#include <QTest>

#include <thread>

using namespace retrograde;
using namespace retrograde::python;

namespace {

QString errorIn(const QByteArray& text, int maxNesting = 200) {
    Module module(text.toStdString());
    try {
        parse(module, maxNesting);
        return {};
    } catch (const ParseError& error) {
        const Position position = module.source.position(error.span.begin);
        return QString("%1:%2: %3").arg(position.line).arg(position.column).arg(QString::fromUtf8(error.what()));
    }
}

void row(const char* name, const QByteArray& text, const char* expected = "") {
    QTest::newRow(name) << text << QString::fromUtf8(expected);
}

void addColumns() {
    QTest::addColumn<QByteArray>("text");
    QTest::addColumn<QString>("expected");
}

QString textAt(const SourceFile& file, const retrograde::Span& span) {
    const ParsedFile& parsed = ParsedFile::of(file);
    const Site site = parsed.siteOf(span);
    if (!site) {
        return "nothing";
    }
    return QString::fromUtf8(parsed.source().text(site.expr != nullptr ? site.expr->span : site.stmt->span));
}

} // namespace

class ParserTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void errors_data() {
        addColumns();
        row("open f-string", "f'a{x}", "1:2: this string is never closed");
        row("open field", "f'{x:5'", "1:3: this f-string field is never closed");
        row("field to the end", "f'{x", "1:2: this string is never closed");
        row("bracket in a field", "f'{x)}'", "1:5: ')' does not match the '{' on line 1");
        row("empty field", "f'{}'", "1:4: expected an expression, found the end of the text");
        row("two values", "f'{a b}'", "1:6: expected '}', found 'b'");
        row("lone brace", "f'}'", "1:3: a '}' in an f-string must be doubled");
        row("conversion", "f'{x!z}'", "1:5: a conversion is !r, !s or !a");
        row("escape", "'\\U00110000'", "1:2: this string has a bad \\U escape");
        row("bytes and text", "'a' b'b'", "1:5: literals of different kinds cannot be joined");
        row("leading zero", "012", "1:1: '012' is not a number");
        row("bad digit", "0b12", "1:1: '0b12' is not a number");
        row("no digits", "0x", "1:1: '0x' is not a number");
        row("set and dict", "{1, 2: 3}", "1:6: expected ',' or '}', found ':'");
        row("no case", "match x:\n    pass", "2:5: expected 'case', found 'pass'");
        row("mixed handlers", "try: a\nexcept* A: b\nexcept B: c", "3:8: expected '*', found 'B'");
        row("stray async", "async x", "1:7: expected 'def', found 'x'");
        row("overlong UTF-8", "'\xE0\x80\x80'", "1:2: this is not UTF-8 text; save the model file as UTF-8");
    }

    void errors() {
        QFETCH(QByteArray, text);
        QTEST(errorIn(text), "expected");
    }

    void accepted_data() {
        addColumns();
        row("nothing", "");
        row("only a comment", "# a");
        row("byte order mark", "\xEF\xBB\xBFx = {1}\r\n");
        row("carriage returns", "if x:\r  y\r");
        row("Python 3.14", "try: t'{x!r}'\nexcept A, B: pass");
        // Were this taken for Markdown, only the words between the fences would be left.
        row("fences after quotes in quotes", "a = '\"\"\"'\nb = \"\"\"\n```\nnot ( code\n```\n\"\"\"\n");
    }

    void accepted() {
        QFETCH(QByteArray, text);
        QTEST(errorIn(text), "expected");
    }

    void deepCodeIsRefused_data() {
        addColumns();
        constexpr int kDepth = 100'000;
        const auto nested = [](const QByteArray& opening, const QByteArray& closing = {}) {
            return opening.repeated(kDepth) + "x" + closing.repeated(kDepth);
        };
        row("sets", nested("{", "}"));
        row("calls", nested("f(", ")"));
        row("f-strings", nested("f'{", "}'"));
        row("format specs", "f'" + nested("{x:", "}") + "'");
        row("lambdas", nested("lambda: "));
        row("defaults", nested("lambda a=", ": 1"));
        row("yields", nested("yield "));
        row("awaits", nested("await (", ")"));
        row("powers", nested("x ** "));
        row("comprehensions", nested("[x for x in ", "]"));
        row("targets", "for " + nested("(", ",)") + " in y: pass");
        row("patterns", "match x:\n case " + nested("[", "]") + ": pass");
    }

    void deepCodeIsRefused() {
        QFETCH(QByteArray, text);
        QVERIFY(errorIn(text).contains("nests deeper"));
        QVERIFY(errorIn(text, 100'000'000).contains("deeper than the stack allows"));
    }

    void aSharedOperandIsVisitedOnce() {
        const SourceFile file("m.py",
                              QByteArray("0 < (").repeated(50).toStdString() + "x" +
                                  QByteArray(") < 1").repeated(50).toStdString(),
                              true);
        QCOMPARE(expressionsIn(*ParsedFile::of(file).body().at(0)).size(), 50U * 5 + 1);
    }

    void textThatIsCutShortParsesOrIsRefused() {
        for (const char* path : {"tests/python/samples/python_3_11.txt", "tests/python/samples/python_3_13.txt"}) {
            QFile sample(QString::fromUtf8(path));
            QVERIFY(sample.open(QIODevice::ReadOnly));
            int refused = 0;
            for (const QByteArray& line : sample.readAll().split('\n')) {
                for (qsizetype size = 1; size <= line.size(); ++size) {
                    refused += errorIn(line.first(size)).isEmpty() ? 0 : 1;
                }
            }
            QVERIFY(refused > 100);
        }
    }

    void framesLeadToTheirNodes() {
        const SourceFile file("m.py", "def f(a={g(1)}):\n    yield (x\n        .sum())\n    y += 1; z = 2\n    h(y)\n",
                              true);
        QCOMPARE(textAt(file, {1, 9, 1, 13}), "g(1)");
        QCOMPARE(textAt(file, {2, 11, 3, 14}), "x\n        .sum()");
        QCOMPARE(textAt(file, {3, 9, 3, 14}), "x\n        .sum()");
        QCOMPARE(textAt(file, {4, 4, 4, 10}), "y += 1");
        QCOMPARE(textAt(file, {5, -1, 5, -1}), "h(y)");
        QCOMPARE(textAt(file, {4, -1, 4, -1}), "nothing");
        QCOMPARE(textAt(file, {5, 4, 5, 80}), "nothing");
        QCOMPARE(textAt(file, {9, 0, 9, 1}), "nothing");
        QCOMPARE(textAt(SourceFile("m.py", "h(y)\n!ls\n", true), {1, 0, 1, 4}), "nothing");
    }

    void threadsShareOneParse() {
        const SourceFile file("m.py", QByteArray("x = f(1)\n").repeated(2000).toStdString(), true);
        std::array<const ParsedFile*, 4> seen{};
        {
            std::vector<std::jthread> threads;
            for (const ParsedFile*& parsed : seen) {
                threads.emplace_back([&] { parsed = &ParsedFile::of(file); });
            }
        }
        QCOMPARE(std::ranges::count(seen, seen[0]), std::ssize(seen));
        QCOMPARE(seen[0]->body().size(), 2000U);
    }

    void patchesStayPython() {
        Sources sources;
        const std::string future = "from __future__ import annotations\nfrom __future__ import division\n";
        const FileId file = sources.addFile("m.py", future + "f(x for x in y)\n");
        const SourceMap map(sources, file);
        const Site call = map.find(sources.intern({file, {3, 0, 3, 15}}));
        QVERIFY(call.expr != nullptr);
        Replacements replacements;
        const std::string argument = "a=" + map.torchMember("half", replacements);
        replacements.push_back(map.addArgument(*call.expr, argument));
        QCOMPARE(*applyReplacements(sources.file(file).text(), replacements),
                 future + "import torch\nf((x for x in y), a=torch.half)\n");
    }

    void charactersSurviveInvalidBytes() {
        QCOMPARE(characterCount("aé損😀"), 4U);
        QCOMPARE(characters("é\xF0\x9F"), (std::vector<std::string_view>{"é", "\xF0", "\x9F"}));
        QCOMPARE(characterCount("é\xF0\x9F"), 3U);
    }
};

QTEST_APPLESS_MAIN(ParserTest)
#include "tst_parser.moc"
