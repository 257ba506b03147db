#include "core/analysis/findings/source_text.h"

#include <QTest>

using namespace retrograde;

namespace {

/// A file, and the span that `«` and `»` mark in its text.
struct Marked {
    explicit Marked(const QString& text) : file("m.py", QString(text).remove(u'«').remove(u'»').toStdString(), true) {
        const auto place = [](const QString& before, int& line, int& column) {
            line = static_cast<int>(before.count(u'\n')) + 1;
            column = static_cast<int>(before.section(u'\n', -1).toUtf8().size());
        };
        place(text.section(u'«', 0, 0), span.line, span.column);
        place(text.section(u'»', 0, 0).remove(u'«'), span.endLine, span.endColumn);
    }

    SourceFile file;
    Span span;
};

QString nameIn(const QString& text) {
    const Marked marked(text);
    return QString::fromUtf8(assignedName(marked.file, marked.span));
}

QString codeIn(const QString& text) {
    const Marked marked(text);
    return QString::fromUtf8(codeOf(marked.file, marked.span));
}

bool isStored(const QString& text) {
    const Marked marked(text);
    return isStoredAtOnce(marked.file, marked.span);
}

int attributeStoreIn(const QString& body) {
    const Marked marked("def forward(ctx, x):\n" + body);
    return findAttributeStore(marked.file, marked.span);
}

int storeOfLoss(const std::string& text, int fromLine = 1) {
    return findStore(SourceFile("m.py", text, true), fromLine, "loss");
}

} // namespace

class SourceTextTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void assignedNames() {
        QCOMPARE(nameIn("self.state = «f(x)»  # kept"), "self.state");
        QCOMPARE(nameIn("größe: Tensor = («x * 2»)"), "größe");
        QCOMPARE(nameIn("y = (x\n  .«sum()»)"), "y");
        QCOMPARE(nameIn("seen = {1}\ndef batches():\n    y = «x * 2»\n    yield y"), "y");
        QCOMPARE(nameIn("y = «f(x)».sum()"), "");
        QCOMPARE(nameIn("g(\n  weight=«f(x)»\n)"), "");
        QCOMPARE(nameIn("a, b = «f(x)»"), "");
        QCOMPARE(nameIn("a[0] = «f(x)»"), "");
    }

    void code() {
        QCOMPARE(codeIn("y = «f(x)» == 1"), "f(x)");
        QCOMPARE(codeIn("«y[' #']» = 0  # a write"), "y[' #'] = 0");
        QCOMPARE(codeIn("a = 1; «y[0]» = 0"), "y[0] = 0");
        QCOMPARE(codeOf(SourceFile("m.py", "if f('#'):# why\n  pass", true), {.line = 1}), "if f('#'):");
    }

    void comments() {
        const SourceFile file("m.py", "if f('#',\n     b):  # head\n    g()\nh()  # own\n", true);
        QCOMPARE(commentOn(file, 1), "# head");
        QCOMPARE(commentOn(file, 3), "");
        QCOMPARE(commentOn(file, 4), "# own");
        QCOMPARE(withoutComment(file, 4), "h()  ");
    }

    void whatAStatementDoes() {
        const SourceFile file("m.py",
                              "@torch.no_grad()\n"
                              "def f():\n"
                              "    with (open('no_grad'),\n"
                              "          no_grad()):\n"
                              "        blueprint(no_grad_norm, 'elf\"')  # no_grad\n"
                              "        print(\n"
                              "            x.item())\n"
                              "        if x: raise Stop(f'{x}')\n",
                              true);
        const auto linesWhere = [](const auto& holds) {
            QList<int> lines{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
            lines.removeIf([&](int line) { return !holds(line); });
            return lines;
        };
        QCOMPARE(linesWhere([&](int line) { return callsAnyOf(file, line, {"no_grad"}); }), QList<int>({1, 3, 4}));
        QCOMPARE(linesWhere([&](int line) { return isForDisplay(file, line); }), QList<int>({6, 7, 8}));
        QCOMPARE(linesWhere([&](int line) { return isRaise(file, line); }), QList<int>({8}));
    }

    void storesOfAVariable() {
        QCOMPARE(storeOfLoss("loss = f()\nlog.append(loss.item())\nlog.append(\n  (1, loss.cpu()))"), 3);
        QCOMPARE(storeOfLoss("loss = f()\nif x:\n  cache[k] = {'loss': loss}"), 3);
        QCOMPARE(storeOfLoss("loss = f()\nlog += [loss]"), 2);
        QCOMPARE(storeOfLoss("def keep(self, n, value):\n  self.all.append(value)\nloss = f()\nm.keep(1, loss)", 3), 2);
        QCOMPARE(storeOfLoss("def keep(n=0, value=0):\n  all.append(value)\nloss = f()\nkeep(value=loss)", 3), 2);
        QCOMPARE(storeOfLoss("log.append(float(loss)); log.append(f'{loss}'); log.append(loss.to('cpu').item())"), 0);
        QCOMPARE(storeOfLoss("log.append(weakref.ref(loss)); log.append(id(loss))"), 0);
        QCOMPARE(storeOfLoss("log.append('the loss')  # log.append(loss)"), 0);
        QCOMPARE(storeOfLoss("import torch\ntorch.add(loss, 1)"), 0);
        QCOMPARE(storeOfLoss("log.append(loss)\nloss = f()", 2), 0);
        QCOMPARE(storeOfLoss("def a():\n  loss = f()\ndef b():\n  log.append(loss)", 2), 0);
    }

    void storesOfAValue() {
        QVERIFY(isStored("log.append(\n  «step()»)"));
        QVERIFY(isStored("cache[k] = «step()».clone()"));
        QVERIFY(!isStored("log.append(«step()».item())"));
        QVERIFY(!isStored("log.append(0); «step()»"));
    }

    void storesIntoAContainer() {
        const SourceFile file("m.py", "log.other.append(1)\nhook = lambda m, i, out: log.history[m].append(out)\n",
                              true);
        QCOMPARE(findStoreInto(file, "log.history[1]"), 2);
        QCOMPARE(findStoreInto(file, "log.history"), 0);
    }

    void storesOnTheFirstParameter() {
        QCOMPARE(attributeStoreIn("  ctx.y = «x.exp()»"), 2);
        QCOMPARE(attributeStoreIn("  y = «x.exp()»\n  ctx.n = 1\n  ctx.kept = [x, y]"), 4);
        QCOMPARE(attributeStoreIn("  y, i = «x.max(0)»\n  ctx.i, n = i, 1"), 3);
        QCOMPARE(attributeStoreIn("  y = «x.exp()»\n  ctx.n, z = 1, y"), 0);
        QCOMPARE(attributeStoreIn("  y = «x.exp()»\n  ctx.y = y.detach()\n  x.y = y"), 0);
        QCOMPARE(attributeStoreIn("  y = «x.exp()»\n  y = y.clone()\n  ctx.y = y"), 0);
    }

    void aFileThatDoesNotParseStillHasItsText() {
        const Marked marked("y = «f(x)»  # why\nlog.append(y)\n%time g()\n");
        QCOMPARE(codeOf(marked.file, marked.span), "f(x)");
        QCOMPARE(codeOf(marked.file, {.line = 1}), "y = f(x)");
        QCOMPARE(assignedName(marked.file, marked.span), "");
        QCOMPARE(findStore(marked.file, 1, "y"), 0);
        QCOMPARE(codeOf(SourceFile("m.py", "", true), {3, 0, 3, 4}), "");
    }

    void aFrameWithoutColumnsNamesNothing() {
        const SourceFile file("m.py", "y = f(g(x))\n", true);
        QCOMPARE(assignedName(file, {1, -1, 1, -1}), "");
        QCOMPARE(codeOf(file, {1, -1, 1, -1}), "y = f(g(x))");
    }
};

QTEST_APPLESS_MAIN(SourceTextTest)
#include "tst_source_text.moc"
