// Each row is a short model file. A line that ends in `# blame KIND` must be the cause of a finding of that
// kind, and a finding that no line expects fails the row too.

#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/diagnosis/terminal.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/wording.h"
#include "core/load/load.h"

#include <QTest>

using namespace retrograde;

namespace {

const QString kPrelude = R"(import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
x = torch.tensor([0.0, 0.5, 2.0], requires_grad=True)
w = torch.tensor([1.0, -2.0, 3.0], requires_grad=True)
)";

QString function(const QString& forward, const QString& backward) {
    return QString(R"(class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a):
        %1
    @staticmethod
    def backward(ctx, grad):
        %2
)")
        .arg(QString(forward).replace("; ", "\n        "), QString(backward).replace("; ", "\n        "));
}

struct Diagnosed {
    TracePtr trace;
    std::vector<Finding> findings;

    QString text(const TerminalStyle& style = {.width = 1000}) const {
        return QString::fromStdString(renderFindings(*trace, findings, style));
    }
};

Diagnosed run(const QString& source, const AnalysisOptions& options = {}) {
    RunOptions runOptions;
    static_cast<EngineOptions&>(runOptions) = options.engine;
    const TracePtr trace = runSource("m.py", (kPrelude + source + "\n").toStdString(), runOptions);
    return {trace, diagnose(*trace, options)};
}

void addColumns() {
    QTest::addColumn<QString>("source");
    QTest::addColumn<QString>("words");
}

void row(const char* name, const QString& source, const QString& words = {}) {
    QTest::newRow(name) << source << words;
}

void checkRow(const AnalysisOptions& options = {}) {
    QFETCH(QString, source);
    QFETCH(QString, words);
    QStringList expected;
    const QStringList lines = (kPrelude + source).split('\n');
    for (int i = 0; i < lines.size(); ++i) {
        if (lines[i].contains("# blame ")) {
            expected << QString("%1 %2").arg(i + 1).arg(lines[i].section("# blame ", 1).section(' ', 0, 0));
        }
    }
    const Diagnosed result = run(source, options);
    QStringList actual;
    for (const Finding& finding : result.findings) {
        actual << QString("%1 %2")
                      .arg(locate(*result.trace, finding.causedAt).span.line)
                      .arg(QString::fromUtf8(kindId(finding.kind)));
    }
    actual.sort();
    expected.sort();
    QVERIFY2(actual == expected && result.text().contains(words), qPrintable("\n" + result.text()));
}

} // namespace

class TestDiagnosis : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void errors_data() {
        addColumns();
        row("a saved transpose", R"(m = torch.ones(2, 3, requires_grad=True)
y = F.linear(x[None], m)
with torch.no_grad():
    m += 1  # blame saved-tensor-modified
y.sum().backward())",
            "`m` was overwritten by `m += 1` at m.py:9, after `MmBackward0` saved a view of it");
        row("a retained step", R"(h = torch.ones(3, requires_grad=True)
for step in range(2):
    h = h * w
    h.sum().backward(retain_graph=True)
    with torch.no_grad():
        w -= 1  # blame saved-tensor-modified)",
            "the next iteration uses `h`");
        row("a freed write through a view", R"(y = x + 1
y[0] += 1
y.sum().backward()  # blame graph-freed
y.sum().backward())");
        row("a tensor computed once for a loop", R"(scale = w.exp()  # blame graph-freed
for step in range(2):
    (scale * x).sum().backward())",
            "`scale` is computed once");
        row("losses that share a trunk", R"(trunk = (w * x).tanh()  # blame graph-freed
losses = [trunk.sum(), trunk.mean()]
for loss in losses:
    loss.backward())");
        row("one helper called from two lines", R"(def step(loss):
    loss.backward()  # blame graph-freed
trunk = w.exp()
step(trunk.sum())
step(trunk.mean()))");
        row("the gradient of a non-leaf", "y = w * 0.1  # blame non-leaf-use\ny.sum().backward()\ny.grad.sign()",
            "this is the leaf");
        row("a leaf that forward never used", R"(y = w.sum()
z = torch.ones(3, requires_grad=True)  # blame unused-input
torch.autograd.grad(y, [w, z]))",
            "it was made only after");
        row("detach", "y = (x * 2).detach()  # blame no-grad-path\n(y + 1).sum().backward()");
        row("data", "y = x.exp().data  # blame no-grad-path\ny.sum().backward()");
        row("detach after a write", "y = x * 2\ny.add_(w)\nz = y.detach()  # blame no-grad-path\nz.sum().backward()");
        row("a buffer filled without grad", R"(out = torch.zeros(2, 3)
out[0] = x.detach()  # blame no-grad-path
out.sum().backward())");
        row("a copy of losses", "a = x.sum()\nb = torch.tensor([a, a])  # blame no-grad-path\nb.sum().backward()");
        row("a floating cut before a discrete one", R"(mask = x > 0
y = w.detach()  # blame no-grad-path
(mask * y).sum().backward())",
            "also cut");
        row("a shape is no value", R"(zeros = torch.zeros_like(x)
zeros.sum().backward()  # blame no-grad-path)",
            "nothing that it was computed from");
        row("frozen", "w.requires_grad_(False)  # blame no-grad-path\n(w * 2).sum().backward()");
        row("no create_graph", R"(slope = torch.autograd.grad(x.sin().sum(), x)[0]  # blame no-grad-path
slope.sum().backward())",
            "create_graph");
        row("a reentrant checkpoint of constants", R"(def block(t):
    return t * w
y = checkpoint(block, torch.ones(3), use_reentrant=True)  # blame no-grad-path
y.sum().backward())");
        row("an input without grad", "c = torch.ones(3)  # blame no-grad-path\ntorch.autograd.grad((c * w).sum(), c)");
        row("an input behind a cut", "y = x.detach()  # blame unused-input\ntorch.autograd.grad((y * w).sum(), x)");
        row("an unrelated input", "y = w.sum()\ntorch.autograd.grad(y, x)  # blame unused-input");
        row("requires_grad too late", R"(c = torch.ones(3)
y = (c * w).sum()
c.requires_grad_()  # blame unused-input
torch.autograd.grad(y, c))");
        row("an overlapping operand", "y = x * 2\ny[1:].add_(y[:2])  # blame overlapping-write");
        row("a shape mismatch", "a = torch.ones(2, 3)\na + w[:2]  # blame forward-raised", "`a` is float32[2, 3]");
        row("a NameError", "y = missing + 1  # blame forward-raised", "NameError");
        row("a hook that raises", R"(def check(grad):
    raise ValueError("too large")  # blame backward-raised
x.register_hook(check)
x.sum().backward())",
            "`check` raises `ValueError` during backward: too large");
        row("a checkpoint that takes another branch", R"(first = [True]
def block(t):
    t = t.exp()
    if first[0]:
        t = t.sin()  # blame checkpoint-mismatch
    return t
y = checkpoint(block, x, use_reentrant=False)
first[0] = False
y.sum().backward())");
        row("a caught error is a note", R"(try:
    (x * 2).backward()  # blame non-scalar-root
except RuntimeError:
    pass)",
            "No problems found");
    }
    void errors() { checkRow(); }

    void nonFinite_data() {
        addColumns();
        row("born in forward", "y = w.sqrt()  # blame non-finite-gradient\n(y * x).exp().sum().backward()",
            "at element [1], where `w` is -2");
        row("an overflow", "y = (w * 100).exp()  # blame non-finite-gradient\n(y / y.sum()).sum().backward()");
        row("a masked branch", R"(y = x.sqrt()  # blame non-finite-gradient
torch.where(x > 0, y, 0.0).sum().backward())",
            "`where` sends a gradient of 0");
        row("a row that is all mask", R"(scores = (x * w).masked_fill(x > -1, float("-inf"))
p = scores.softmax(0)  # blame non-finite-gradient
(p * w).sum().backward())",
            "whole row");
        row("in the data", "t = torch.tensor([1.0, float('nan'), 0.0])  # blame non-finite-gradient\n"
                           "F.mse_loss(w, t).backward()");
        row("written in place", R"(y = w * 1
y[1:].log_()  # blame non-finite-gradient
(y * y).sum().backward())");
        row("one cause, however many steps", R"(for step in range(3):
    y = x.sqrt()  # blame non-finite-gradient
    (y * w).exp().sum().backward()
    with torch.no_grad():
        x -= 0.1 * x.grad
        w -= 0.1 * w.grad
    x.grad = w.grad = None)");
        row("from grad", "y = x.log()  # blame non-finite-gradient\ntorch.autograd.grad(y.sum(), x)");
        row("in a custom backward", function("ctx.save_for_backward(a); return a * 1",
                                             "(a,) = ctx.saved_tensors; return grad / a  # blame non-finite-gradient") +
                                        "Custom.apply(x).sum().backward()");
        row("in a checkpoint", R"(def block(t):
    return t.sqrt()  # blame non-finite-gradient
checkpoint(block, x * 2, use_reentrant=True).sum().backward())",
            "The gradient of `x` is");
        row("a guard that raises", R"(loss = w.log().sum()  # blame non-finite-loss
if not loss.isfinite():
    raise RuntimeError("bad loss"))",
            "error[non-finite-loss]");
        row("an exception beside an unrelated NaN", R"(metric = w.log().sum()
raise ValueError("no data")  # blame forward-raised)");
        row("a loss alone", R"(penalty = torch.zeros(1).log()  # blame non-finite-loss
(w.sum() + penalty.sum()).backward())");
        row("an empty mask", R"(mask = (x > 5).float()
loss = (w * mask).sum() / mask.sum()  # blame non-finite-gradient
loss.backward())",
            "0 / 0");
        row("an overflow of float16", R"(h = (w * 200).half()
y = h * h  # blame non-finite-gradient
(y.float() * x).sum().backward())",
            "65,504");
        row("an attention mask", "((x * w).masked_fill(x > 1, float('-inf')).softmax(0) * w).sum().backward()");
        row("a metric", "metric = (w / x).detach()\nw.sum().backward()");
        row("cleaned by a hook", "x.register_hook(lambda g: g.nan_to_num(0, 0, 0))\nx.sqrt().sum().backward()");
        row("stopped by relu", "x.relu().sqrt().sum().backward()");
    }
    void nonFinite() { checkRow(); }

    void silentMutation_data() {
        addColumns();
        row("a saved input", "y = x * w\nw.data.mul_(2)  # blame silent-mutation\ny.sum().backward()",
            "off by 100% of its norm: element [2] is 6, where the original value gives 3");
        row("a saved result", "y = x.exp()\ny.data.zero_()  # blame silent-mutation\ny.sum().backward()",
            "is 0, where the original value gives 7.389");
        row("swapped memory", "y = x * w\nw.data = torch.ones(3)  # blame silent-mutation\ny.sum().backward()",
            "element [1] is 1, where the original value gives -2");
        row("a Function's saved tensor",
            function("ctx.save_for_backward(a); return a * a", "return 2 * ctx.saved_tensors[0] * grad") +
                "y = Custom.apply(w)\nw.data.add_(1)  # blame silent-mutation\ny.sum().backward()",
            "original value gives");
        row("running statistics in eval mode", R"(mean, var = torch.zeros(1), torch.ones(1)
y = F.batch_norm(w[:, None], mean, var)
F.batch_norm(x[:, None], mean, var, training=True)  # blame silent-mutation
y.sum().backward())");
        row("a checkpoint's closure", R"(scale = torch.ones(3)
y = checkpoint(lambda t: t * scale, w, use_reentrant=False)
scale.mul_(2)  # blame silent-mutation
y.sum().backward())");
        row("running statistics in training mode", R"(mean, var = torch.zeros(1), torch.ones(1)
a = F.batch_norm(w[:, None], mean, var, training=True)
b = F.batch_norm(x[:, None], mean, var, training=True)
(a * b).sum().backward())");
        row("nothing saved", "y = x + w\nw.data.mul_(2)\ny.sum().backward()");
        row("other elements", "y = w[:2].sin()\nw.data[2] = 7\ny.sum().backward()");
        row("the same values", "y = w.sin()\nw.data.clamp_(-5, 5)\ny.sum().backward()");
        row("put back in time", "y = w.sin()\nw.data.neg_()\nw.data.neg_()\ny.sum().backward()");
        row("a gradient nobody asks for", "y = x * w\nx.data.mul_(2)\ntorch.autograd.grad(y.sum(), x)");
        row("a schedule that backward reads", "strength = torch.ones(1)\n" +
                                                  function("return a * 1", "return -strength * grad") +
                                                  "y = Custom.apply(w)\nstrength.fill_(0.5)\ny.sum().backward()");
    }
    void silentMutation() { checkRow(); }

    void graphLeak_data() {
        addColumns();
        const auto loop = [](int steps, const QString& body) {
            return QString("total, kept = 0, []\nfor step in range(%1):\n    y = x * w\n    loss = y.sum()\n"
                           "    loss.backward()\n    %2")
                .arg(steps)
                .arg(QString(body).replace("; ", "\n    "));
        };
        row("a total", loop(5, "total += loss  # blame graph-leak"), "5 iterations");
        row("a weighted total", loop(5, "part = loss * 3; total = total + part  # blame graph-leak"));
        row("a list of losses", loop(5, "kept.append(loss)  # blame graph-leak"));
        row("a list of outputs", loop(5, "kept.append(loss.item()); kept.append((step, y))  # blame graph-leak"));
        row("a list of expressions", loop(5, "kept.append(loss / 2)  # blame graph-leak"));
        row("emptied now and then",
            loop(30, "kept.append(loss)  # blame graph-leak; kept = kept if step % 15 else []"));
        row("a carried state", R"(h = torch.ones(3)
for step in range(12):
    h = (h * w).tanh()  # blame graph-leak
    h.sum().backward(retain_graph=True))",
            "of saved tensors");
        row("numbers", loop(20, "total += loss.item(); kept.append(loss.detach())"));
        row("the best so far", loop(20, "kept = kept or [loss]"));
        row("a window", loop(40, "kept.append(loss); kept = kept[-12:]"));
        row("accumulation", loop(20, "total = total + loss if step % 4 else loss"));
        row("rows of a Jacobian", "rows = [(x * w).sum() for i in range(20)]\nfor r in rows:\n    r.backward()");
        row("an unrolled inner loop", R"(fast = w
for step in range(12):
    (g,) = torch.autograd.grad((fast * fast).sum(), fast, create_graph=True)
    fast = fast - 0.1 * g
fast.sum().backward())");
    }
    void graphLeak() { checkRow(); }

    void lossFaults_data() {
        addColumns();
        const QString column = "p = (w * x).view(3, 1)\nt = torch.rand(3)\n";
        row("a column against a row", column + "e = p - t  # blame accidental-broadcast\n(e * e).mean().backward()",
            "[3, 3]");
        row("a loss function", column + "F.mse_loss(p, t).backward()  # blame accidental-broadcast");
        row("advantages as a row", column + "(-p * t).mean().backward()  # blame accidental-broadcast");
        row("an accepted broadcast",
            column + "(p - t).pow(2).mean().backward()  # blame accidental-broadcast  # retrograde: ignore",
            "No problems found");
        row("pairs asked for", "t = torch.rand(3)\n(w[:, None] - t).abs().mean().backward()");
        row("pairs ranked", column + "F.softplus(p - t).mean().backward()");
        row("the nearest of each row", column + "(p - t).pow(2).amin(1).mean().backward()");
        row("the furthest pair", column + "(p - t).pow(2).max().backward()");
        row("a penalty without create_graph", R"(loss = (w * x).pow(2).sum()
(slope,) = torch.autograd.grad(loss, x, retain_graph=True)  # blame dead-loss-term
(loss + slope.norm()).backward())");
        row("a penalty as a number",
            "decay = w.pow(2).sum().item()  # blame dead-loss-term\n(x.sum() + decay).backward()");
        row("penalties copied into a tensor", R"(parts = torch.tensor([w.sum(), w.prod()])  # blame dead-loss-term
loss = x.sum()
loss += 0.1 * parts.sum()
loss.backward())");
        row("a detached term", "(x.sum() + w.sum().detach()).backward()");
        row("a loss normalised by its value", "loss = w.pow(2).sum()\n(loss / loss.item()).backward()");
        row("a running baseline", R"(baseline = 0.0
for step in range(3):
    loss = (w * x).sum()
    (loss - baseline).backward()
    baseline = loss.item())");
        const auto trained = [](const QString& loss) {
            return "x = x.detach()\nfor step in range(4):\n    loss = " + loss +
                   "\n    loss.backward()\n    with torch.no_grad():\n        w -= 0.1 * w.grad\n        w.grad = None";
        };
        row("a sign", trained("(w.sign() * x).sum()  # blame zero-gradient"), "0 everywhere");
        row("a term that is switched off", trained("x.sum() + 0 * w.sum()"));
        row("terms that cancel", trained("(x + w).sum() - (2 * x + w).sum()"));
        row("a result kept on ctx",
            function("y = a.exp(); ctx.y = y  # blame graph-leak; return y", "return grad * ctx.y") +
                "for step in range(2):\n    Custom.apply(w).sum().backward()",
            "garbage collector");
        row("an input kept on ctx", function("ctx.a = a; return a.exp()", "return grad * ctx.a.exp()") +
                                        "for step in range(2):\n    Custom.apply(w).sum().backward()");
    }
    void lossFaults() { checkRow(); }

    void aWarningIsAcceptedOnlyByItsOwnKind() {
        const QString source = "y = w.sqrt()  # retrograde: ignore[graph-leak, %1]\ny.sum().backward()";
        QVERIFY(!hasProblems(run(source.arg("non-finite-gradient")).findings));
        QVERIFY(hasProblems(run(source.arg("non-finite-loss")).findings));
        QVERIFY(!hasProblems(run(source.arg(""), {.ignored = {FindingKind::NonFiniteGradient}}).findings));
        QVERIFY(
            hasProblems(run("x.backward()  # retrograde: ignore", {.ignored = {FindingKind::NonScalarRoot}}).findings));
    }

    void wrongGradient_data() {
        addColumns();
        const auto applied = [](const QString& result, const QString& gradient, const QString& input = "x") {
            return function("ctx.save_for_backward(a); return " + result,
                            "(a,) = ctx.saved_tensors; return " + gradient) +
                   "Custom.apply(" + input + ").sum().backward()";
        };
        const QString blame = "  # blame wrong-gradient";
        const QString large = "torch.randn(20, 30, requires_grad=True)";
        row("a lost factor", applied("a ** 3", "grad * a * a" + blame), "0.3333 times the true gradient");
        row("no chain rule", applied("a.sin()", "a.cos()" + blame), "never uses the gradient");
        row("another formula", applied("a.sin()", "grad * a.sin()" + blame, large));
        row("a straight-through estimator", applied("a.round()", "grad" + blame, "w / 3"), "forward is flat");
        row("None", applied("a * 2", "None" + blame), "returns `None`");
        row("right", applied("a.tanh()", "grad * (1 - a.tanh() ** 2)", large));
        row("right at a kink", applied("a.relu()", "grad * (a >= 0)"));
        row("right for a reduction", applied("a.logsumexp(1)", "grad[:, None] * a.softmax(1)", large));
        row("right and random",
            function("ctx.mask = torch.rand(3) > 0.5; return a * ctx.mask", "return grad * ctx.mask") +
                "Custom.apply(w).sum().backward()");
        row("right and in place", function("a.mul_(2); ctx.mark_dirty(a); return a", "return 2 * grad") +
                                      "Custom.apply(w * 1).sum().backward()");
        row("through a Python number", function("return a * a.max().item()", "return grad") +
                                           "Custom.apply(w).sum().backward()  # blame gradient-unchecked");
    }
    void wrongGradient() {
        checkRow({.gradcheck = true});
        QFETCH(QString, source);
        QVERIFY(run(source).findings.empty());
    }

    void keepGoing_data() {
        addColumns();
        row("errors of forward and backward", R"(w += 1  # blame leaf-modified
y = x.exp()
y += 1  # blame saved-tensor-modified
y.backward()  # blame non-scalar-root)",
            "3 errors");
        row("one cause, many nodes", "y = x.exp().sin().cos().sum()\ny.backward()  # blame graph-freed\ny.backward()",
            "2 more failures");
    }
    void keepGoing() { checkRow({.engine = {.keepGoing = true}}); }

    void errorsRaceUnlessOneWaitsForTheOther() {
        const QString sideBySide = "a = x.exp()\nb = w.exp()\nc = a.sum() + b.sum()\na += 1\nb += 1\nc.backward()";
        const Diagnosed racing = run(sideBySide, {.engine = {.keepGoing = true}});
        QCOMPARE(racing.findings.size(), 2U);
        QCOMPARE(racing.findings[0].racesWith, std::vector<std::size_t>{1});
        QCOMPARE(racing.findings[1].racesWith, std::vector<std::size_t>{0});

        const Diagnosed otherOrder = run(sideBySide, {.engine = {.runFirst = racing.findings[1].node}});
        QCOMPARE(otherOrder.findings.size(), 1U);
        QCOMPARE(otherOrder.findings[0].message, racing.findings[1].message);

        const Diagnosed chained =
            run("a = x.exp()\nb = a.exp()\nc = b.sum()\na += 1\nb += 1\nc.backward()", {.engine = {.keepGoing = true}});
        QCOMPARE(chained.findings.size(), 2U);
        QVERIFY(chained.findings[0].racesWith.empty() && chained.findings[1].racesWith.empty());
    }

    void structuralFindingsNeedNoValues() {
        const Diagnosed result =
            run("y = x * w\nw.data.mul_(2)\ny.sum().backward()\ny.sum().backward()", {.engine = {.shapesOnly = true}});
        QCOMPARE(result.findings.size(), 2U);
        QCOMPARE(kindId(result.findings[0].kind), "graph-freed");
        QCOMPARE(kindId(result.findings[1].kind), "silent-mutation");
    }

    void aLongChainIsFollowedWithoutRecursion() {
        const Diagnosed cut = run("y = x.detach()\nfor i in range(30000):\n    y = y + 1\ny.sum().backward()");
        QCOMPARE(locate(*cut.trace, cut.findings.at(0).causedAt).span.line, 6);
        const Diagnosed nan = run("y = w.sqrt()\nfor i in range(30000):\n    y = y + 1\n(y * y).sum().backward()");
        QCOMPARE(locate(*nan.trace, nan.findings.at(0).causedAt).span.line, 6);
    }

    void usersTextCannotDriveTheTerminal() {
        const Diagnosed result = run("raise ValueError('\x1b[2J')");
        QVERIFY(result.text().contains("[2J") && !result.text().contains('\x1b'));
        const QString coloured = result.text({.colour = true});
        QVERIFY(coloured.contains("\x1b[1;31merror") && !coloured.contains("\x1b[2J"));
    }

    void underlinesCountCharactersAndTabs() {
        const QString text = run(QString::fromUtf8("if True:\n\tprint('\u00e9\u00e9', x.nonzero(1, 2, 3))")).text();
        QVERIFY2(text.contains(QString::fromUtf8("7 |     print('\u00e9\u00e9', x.nonzero(1, 2, 3))\n"
                                                 "  |                 ^^^^^^^^^^^^^^^^^^ ")),
                 qPrintable(text));
    }

    void fixesAreHelpLines() {
        Diagnosed result = run("x.backward()");
        result.findings.at(0).fixes = {
            {.summary = "Sum it",
             .patch = "--- a/m.py\n+++ b/m.py\n@@ -6 +6 @@\n-x.backward()\n+x.sum().backward()\n",
             .verified = true},
            {"Pass a seed", "It changes the gradients."}};
        const QString text = result.text();
        QVERIFY2(text.contains("- x.backward()\n") && text.contains("+ x.sum().backward()\n") &&
                     !text.contains("+++") &&
                     text.contains("= help: Pass a seed. Not verified. It changes the gradients."),
                 qPrintable(text));
    }
};

QTEST_GUILESS_MAIN(TestDiagnosis)
#include "tst_diagnosis.moc"
