// Bad input, limits, and files as people save them. What scripts compute is compared with Python in
// test_model_files.py.

#include "core/load/input_error.h"
#include "core/load/script/model_file.h"

#include <QTest>

#include <clocale>

using namespace retrograde;

namespace {

struct Result {
    std::shared_ptr<Trace> trace;
    QString printed;
    QString refusal;
    InputError::Remedy remedy = InputError::Remedy::None;
};

Result run(const QByteArray& text, RunOptions options = {}) {
    Result result;
    options.print = [&](std::string_view printed) { result.printed += QString::fromUtf8(printed); };
    try {
        result.trace = runModelFile("m.py", text.toStdString(), options);
    } catch (const InputError& error) {
        result.refusal = QString::fromUtf8(error.what());
        result.remedy = error.remedy;
    }
    return result;
}

QString excerptAt(const Trace& trace, StackId stack) {
    const Frame& frame = trace.sources().frame(stack);
    return QString::fromUtf8(trace.sources().file(frame.file).excerpt(frame.span));
}

void row(const char* name, const QByteArray& text, const char* expected) {
    QTest::newRow(name) << text << QString::fromUtf8(expected);
}

void addColumns() {
    QTest::addColumn<QByteArray>("text");
    QTest::addColumn<QString>("expected");
}

} // namespace

class ModelFileTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void syntaxErrors_data() {
        addColumns();
        row("open bracket", "x = 1\ny = f(1,\n", "m.py:2:6: syntax error: '(' is never closed");
        row("wrong bracket", "x = [1)\n", "m.py:1:7: syntax error: ')' does not match the '[' on line 1");
        row("open string", "x = 'abc\ny = 1\n", "m.py:1:5: syntax error: this string is never closed");
        row("no colon", "if x\n    pass\n", "m.py:1:5: syntax error: expected ':', found the end of the line");
        row("no block", "if x:\npass\n", "m.py:2:1: syntax error: expected an indented block, found 'pass'");
        row("stray indent", "x = 1\n  y = 2\n", "m.py:2:3: syntax error: unexpected indentation");
        row("bad dedent", "if 1:\n    x\n  y\n", "m.py:3:3: syntax error: this indentation matches no enclosing block");
        row("bad target", "f() = 1", "m.py:1:1: syntax error: this expression cannot be assigned to");
        row("stray return", "return 1", "m.py:1:1: syntax error: 'return' is outside a function");
        row("bad number", "x = 1.2e", "m.py:1:5: syntax error: '1.2e' is not a number");
        row("in an f-string", "x = f'{1 +}'",
            "m.py:1:11: syntax error: expected an expression, found the end of the text");
        row("curly quote", "é = “a”", "m.py:1:5: syntax error: unexpected character '“'");
        row("binary", QByteArray("x\n\xff\0", 4),
            "m.py:2:1: syntax error: this is not UTF-8 text; save the model file as UTF-8");
    }

    void syntaxErrors() {
        QFETCH(QByteArray, text);
        QTEST(run(text).refusal, "expected");
    }

    void outsideTheSubset_data() {
        addColumns();
        row("module class", "import torch.nn as nn\nclass Net(nn.Module):\n    pass\n",
            "m.py:2:11: 'torch.nn.Module' is not available in a model file");
        row("plain class", "class Box:\n    pass\n",
            "m.py:1:1: the class 'Box', which is not a torch.autograd.Function, is outside the model-file subset");
        row("optimizer", "import torch\no = torch.optim.SGD([])",
            "m.py:2:5: 'torch.optim' is not available in a model file");
        row("module, at its first use", "import os\nx = 1\nos.system('true')",
            "m.py:3:1: 'os' is not available in a model file");
        row("imported name", "from subprocess import run\nrun([])",
            "m.py:2:1: 'subprocess.run' is not available in a model file");
        row("star import", "from os import *\ngetcwd()",
            "m.py:2:1: 'getcwd' from the module 'os' is outside the model-file subset");
        row("files", "open('m.py')", "m.py:1:1: 'open' is outside the model-file subset");
        row("torch.load", "import torch\ntorch.load('w.pt')",
            "m.py:2:1: 'torch.load' is not available in a model file");
        row("not catchable", "try:\n    eval('1')\nexcept:\n    pass",
            "m.py:2:5: 'eval' is outside the model-file subset");
        row("misspelt function", "import torch\ntorch.sigmiod(1)",
            "m.py:2:1: 'torch.sigmiod' is not available in a model file (did you mean 'sigmoid'?)");
        row("misspelt method", "import torch\ntorch.ones(1).bakward()",
            "m.py:2:1: 'Tensor.bakward' is not available in a model file (did you mean 'backward'?)");
        row("in a hook",
            "import torch\nx = torch.ones(1, requires_grad=True)\nx.register_hook(lambda g: input())\nx.backward()",
            "m.py:3:27: 'input' is outside the model-file subset");
        row("gpu", "import torch\nx = torch.ones(1).cuda()",
            "m.py:2:5: a model file runs on the CPU, not on the device 'cuda'");
        row("yield", "def f():\n    yield 1", "m.py:2:5: 'yield' is outside the model-file subset");
        row("set, never reached", "if False:\n    x = {1, 2}", "m.py:2:10: a set is outside the model-file subset");
        row("set comprehension", "x = {a for a in b}", "m.py:1:6: a set is outside the model-file subset");
        row("the first of several", "x = f(1j)\nasync def f(): pass",
            "m.py:1:7: a complex number is outside the model-file subset");
        row("bytes in a field", "f'{b\"\"}'", "m.py:1:4: a bytes literal is outside the model-file subset");
        row("big literal", "x = 9223372036854775808",
            "m.py:1:5: an integer beyond 64 bits is outside the model-file subset");
        row("async", "async with a: await b", "m.py:1:1: 'async' is outside the model-file subset");
        row("async loop", "[a async for a in b]", "m.py:1:4: 'async' is outside the model-file subset");
        row("await", "x = await y", "m.py:1:5: 'await' is outside the model-file subset");
        row("match", "match x:\n    case 1j: pass", "m.py:1:1: 'match' is outside the model-file subset");
        row("exception groups", "try: a\nexcept* B: c", "m.py:1:1: 'except*' is outside the model-file subset");
        row("generics", "def f[T](): pass", "m.py:1:7: a type parameter is outside the model-file subset");
        row("type alias", "type T = int", "m.py:1:1: a 'type' statement is outside the model-file subset");
        row("metaclass", "class A(metaclass=M): pass",
            "m.py:1:9: a keyword argument of a class is outside the model-file subset");
        row("big integer", "x = 2 ** 64", "m.py:1:5: an integer beyond 64 bits is outside the model-file subset");
    }

    void outsideTheSubset() {
        QFETCH(QByteArray, text);
        QFETCH(QString, expected);
        const Result result = run(text);
        QCOMPARE(result.refusal, expected + "; to run the script under your own PyTorch, use: retrograde record m.py");
        QCOMPARE(result.remedy, InputError::Remedy::Record);
    }

    void limits_data() {
        addColumns();
        row("file size", QByteArray(200'000, '#'), "--max-file-size");
        row("brackets", QByteArray(5000, '(') + QByteArray(5000, ')'), "--max-nesting");
        row("signs", QByteArray(5000, '-') + "1", "--max-nesting");
        row("long chain", "1" + QByteArray("+1").repeated(50'000), "--max-nesting");
        row("recursion", "def f(): f()\nf()", "--max-recursion");
        row("endless loop", "while True: pass", "--max-steps");
        row("endless loop that catches", "while True:\n try: 1 / 0\n except: pass", "--max-steps");
        row("endless graph", "import torch\ny = torch.ones(1, requires_grad=True)\nwhile True: y = y * 1",
            "--max-loop-nodes");
        row("endless built-in", "sum(range(10 ** 15))", "--max-steps");
        row("endless printing", "while True: print('x' * 1000)", "--max-steps");
        row("exponential comparison", "a = b = ()\nfor i in range(60): a, b = (a, a), (b, b)\na == b", "--max-steps");
        row("long string", "'x' * 10 ** 12", "--max-script-bytes");
        row("doubling string", "s = 'x'\nwhile True: s += s", "--max-script-bytes");
        row("long list", "list(range(10 ** 12))", "--max-script-bytes");
        row("many lists", "a = []\nwhile True: a.append([0] * 10000)", "--max-script-bytes");
        row("huge tensor", "import torch\ntorch.zeros(10 ** 12)", "--max-memory");
    }

    void limits() {
        QFETCH(QByteArray, text);
        QFETCH(QString, expected);
        RunOptions options;
        options.limits.fileBytes = 150'000;
        options.limits.steps = 50'000;
        options.limits.loopNodes = 1000;
        options.limits.scriptBytes = 1 << 20;
        const Result result = run(text, options);
        QVERIFY2(result.refusal.contains(expected), qPrintable(result.refusal));
        QCOMPARE(result.remedy == InputError::Remedy::ShapesOnly, expected == "--max-memory");
    }

    void raisedLimitsStillSpareTheStack() {
        RunOptions options;
        options.limits.nesting = options.limits.recursion = 100'000'000;
        for (const QByteArray& text :
             {QByteArray("def f(): f()\nf()"), QByteArray(100'000, '[') + QByteArray(100'000, ']')}) {
            QVERIFY(run(text, options).refusal.contains("deeper than the stack allows"));
        }
        QCOMPARE(run("a = []\nfor i in range(200000): a = [a]\ndel a\nprint('freed')").printed, "freed\n");
    }

    void anEndlessLoopCanBeCancelled() {
        RunOptions options;
        options.progress = std::make_shared<Progress>();
        options.print = [&](std::string_view) { options.progress->cancelled = true; };
        QVERIFY_THROWS_EXCEPTION(Cancelled,
                                 runModelFile("m.py", "print()\nwhile True:\n try: pass\n except: pass", options));
    }

    void asPeopleSaveThem_data() {
        const QByteArray clean = "import torch\nx = torch.tensor([0.5], requires_grad=True)\nif x > 0:\n    y = x * "
                                 "3\ny.backward()\nprint(x.grad.item() / 2)\n";
        const auto changed = [&](const char* from, const char* to) { return QByteArray(clean).replace(from, to); };
        QTest::addColumn<QByteArray>("text");
        QTest::addColumn<int>("line");
        QTest::newRow("clean") << clean << 4;
        QTest::newRow("BOM") << "\xEF\xBB\xBF" + clean << 4;
        QTest::newRow("CRLF") << changed("\n", "\r\n") << 4;
        QTest::newRow("tabs") << changed("    ", "\t") << 4;
        QTest::newRow("no-break spaces") << changed("    ", "\xC2\xA0\xC2\xA0") << 4;
        QTest::newRow("no final newline") << clean.trimmed() << 4;
        QTest::newRow("non-ASCII") << "# größe “x”\n" + changed("y", "損失") << 5;
        QTest::newRow("continuation") << changed("x = ", "x = \\\n  ") << 5;
        QTest::newRow("semicolons") << changed("torch\n", "torch; ").replace("()\n", "(); ") << 3;
        QTest::newRow("annotations") << changed("y =", "y: Optional[torch.Tensor] =") << 4;
        QTest::newRow("main block") << "if __name__ == '__main__':\n  " + changed("\n", "\n  ") << 5;
        QTest::newRow("indented whole") << "    " + changed("\n", "\n    ") << 4;
        QTest::newRow("unused imports")
            << "from __future__ import annotations\nimport os, numpy as np; from torch import nn, optim\n" + clean << 6;
        QTest::newRow("fence") << "```python\n" + clean + "```\n" << 5;
        QTest::newRow("fence in prose") << "It's this:\n```py\n" + clean + "```\nwhich says\n```text\nboom!\n```" << 6;
        QTest::newRow("prompts")
            << "Python 3.11\n>>> " +
                   changed("\n", "\n>>> ").replace(">>>     ", "...     ").replace(">>> y.", "...\n>>> y.") +
                   "\n1.5 (it's output)"
            << 5;
        QTest::newRow("prompts in a docstring") << "'''\n>>> example\n```\n'''\n" + clean << 8;
    }

    void asPeopleSaveThem() {
        QFETCH(QByteArray, text);
        const Result result = run(text);
        QCOMPARE(result.refusal, "");
        QCOMPARE(result.printed, "1.5\n");
        const Trace& trace = *result.trace;
        const StackId stack = trace.nodes[trace.runs.front().node].stack;
        QCOMPARE(excerptAt(trace, stack), "x * 3");
        QTEST(trace.sources().frame(stack).span.line, "line");
    }

    void aDecimalCommaChangesNothing() {
        struct Comma : std::numpunct<char> {
            char do_decimal_point() const override { return ','; }
        };
        const std::locale usual = std::locale::global(std::locale(std::locale::classic(), new Comma));
        std::setlocale(LC_NUMERIC, "de_DE.UTF-8");
        const Result result = run("print(1.5 + float('0.25'), f'{2.5:.2f}', '%.1f' % 0.5)");
        std::locale::global(usual);
        QCOMPARE(result.printed, "1.75 2.50 0.5\n");
    }

    void aFailureHasTheStackOfItsRaise() {
        const Result result = run("import torch\ndef f(t):\n    with torch.no_grad():\n        return (t\n            "
                                  ".view(5))\nf(torch.ones(2))");
        const Trace& trace = *result.trace;
        const Frame& frame = trace.sources().frame(trace.failures[trace.fatalFailure()].stack);
        QCOMPARE(frame.span.line, 5);
        QVERIFY(frame.function == "f");
        QCOMPARE(excerptAt(trace, frame.caller), "f(torch.ones(2))");
    }

    void aPythonErrorIsAFailureOfTheModel() {
        const Result result = run("def f():\n    return 1 + nowhere\nf()");
        const Failure& failure = result.trace->failures[result.trace->fatalFailure()];
        QCOMPARE(failure.kind, FaultKind::ForwardRaised);
        QVERIFY(failure.exception == "NameError");
        QCOMPARE(excerptAt(*result.trace, failure.stack), "nowhere");
    }

    void tensorsDieWhenPythonWouldDropThem() {
        const Result result = run("import torch\ndef make():\n    kept, dropped = torch.ones(1), torch.ones(2)\n    "
                                  "return lambda: kept\nf = make()\ndeleted = torch.ones(3)\ndel deleted");
        QStringList dead;
        for (const TensorRecord& tensor : result.trace->tensors) {
            if (tensor.died && !tensor.name.empty()) {
                dead << QString::fromStdString(tensor.name.str());
            }
        }
        QCOMPARE(dead, QStringList({"dropped", "deleted"}));
    }

    void withoutValuesANumberPrintsButDecidesNothing() {
        RunOptions options;
        options.shapesOnly = true;
        const Result result = run(
            "import torch\nloss = torch.ones(2).sum().item() / 2\nprint(f'{loss:.2f}')\nif loss > 0: pass", options);
        QCOMPARE(result.printed, "nan\n");
        QCOMPARE(result.refusal, "m.py:4:4: this depends on a tensor's value, and the run has shapes only");
    }
};

QTEST_APPLESS_MAIN(ModelFileTest)
#include "tst_model_file.moc"
