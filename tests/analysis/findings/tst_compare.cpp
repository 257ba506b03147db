#include "core/analysis/compare/compare.h"
#include "core/analysis/findings/wording.h"
#include "core/load/load.h"

#include <QTest>

#include <limits>

using namespace retrograde;

namespace {

/// The body starts at line 5.
TracePtr model(const QString& body) {
    const QString source = "import torch\nimport torch.nn.functional as F\nx = torch.randn(4, 6)\n"
                           "w = torch.randn(6, 6, requires_grad=True)\n" +
                           QString(body).replace("; ", "\n") + "\n";
    return runSource("m.py", source.toStdString());
}

QString pointText(const Trace& trace, const Parting& parting, std::size_t side) {
    const PartingPoint& point = parting.points[side];
    if (!point.stack) {
        return "-";
    }
    const std::string what = parting.inBackward ? trace.nodes[point.node].name.str()
                             : point.op         ? opName(trace.ops[point.op].name)
                                                : "input";
    return QString("%1:%2").arg(QString::fromStdString(what)).arg(locate(trace, point.stack).span.line);
}

Array vector(const std::vector<double>& values) {
    return Array::fromDoubles({std::ssize(values)}, DType::Float64, values);
}

} // namespace

class TestCompare : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void rewrites_data() {
        QTest::addColumn<QString>("a");
        QTest::addColumn<QString>("b");
        // Where the runs part; empty if they agree.
        QTest::addColumn<QString>("parting");
        const QString back = "; (y * x).sum().backward()";
        const QString softmax = "h = x @ w; p = h.softmax(1); y = p.tanh()" + back;
        QTest::newRow("itself") << softmax << softmax << "";
        QTest::newRow("written out") << softmax << "h = (x @ w).exp(); p = h / h.sum(1, True); y = p.tanh()" + back
                                     << "";
        QTest::newRow("another dimension")
            << softmax << "h = x @ w; p = h.softmax(0); y = p.tanh()" + back << "_softmax:6 _softmax:6";
        QTest::newRow("a harmless rewrite, then a fault")
            << softmax << "h = x @ w; e = h.exp(); p = e / e.sum(1, True); y = p.sigmoid()" + back
            << "tanh:7 sigmoid:8";
        QTest::newRow("a small change") << "h = x @ w; y = F.gelu(h)" + back
                                        << "h = x @ w; y = F.gelu(h, approximate='tanh')" + back << "gelu:6 gelu:6";
        QTest::newRow("another input") << "c = torch.tensor([2.0]); y = (x @ w) * c" + back
                                       << "c = torch.tensor([3.0]); y = (x @ w) * c" + back << "input:5 input:5";
        QTest::newRow("a lost gradient") << "h = x @ w; y = h * h.sigmoid()" + back
                                         << "h = x @ w; y = h * h.sigmoid().detach()" + back
                                         << "MulBackward0:6 MulBackward0:6";
        QTest::newRow("accumulation")
            << "loss = (x @ w).tanh().sum(); loss.backward()"
            << "for part in x.chunk(2):;     loss = (part @ w).tanh().sum();     loss.backward()" << "";
        QTest::newRow("a renamed parameter")
            << "b = torch.ones(6, requires_grad=True); y = x @ w + b" + back
            << "bias = torch.ones(6, requires_grad=True); y = torch.addmm(bias, x, w)" + back << "";
        QTest::newRow("no backward") << "out = (x @ w).relu()" << "out = (x @ w).abs()" << "relu:5 abs:5";
    }

    void rewrites() {
        QFETCH(QString, a);
        QFETCH(QString, b);
        QFETCH(QString, parting);
        const TracePtr before = model(a);
        const TracePtr after = model(b);
        const Comparison comparison = compareRuns(*before, *after);
        QVERIFY(comparison.comparedValues());
        QVERIFY2(comparison.same == parting.isEmpty(), comparison.verdict.text().c_str());
        QCOMPARE(comparison.parting
                     ? pointText(*before, *comparison.parting, 0) + " " + pointText(*after, *comparison.parting, 1)
                     : QString(),
                 parting);
        QCOMPARE(compareRuns(*after, *before).same, comparison.same);
    }

    void aFailureIsADifference() {
        const Comparison comparison = compareRuns(*model("y = (x @ w).exp(); y = y + 1; y.sum().backward()"),
                                                  *model("y = (x @ w).exp(); y += 1; y.sum().backward()"));
        QVERIFY(!comparison.same);
        QCOMPARE(comparison.verdict,
                 "The runs differ: A runs to its end and B fails with `saved-tensor-modified` at m.py:7.");
    }

    void theToleranceDecides() {
        const TracePtr a = model("(x @ w).sum().backward()");
        const TracePtr b = model("(x @ w * 1.001).sum().backward()");
        QVERIFY(!compareRuns(*a, *b).same);
        QVERIFY(compareRuns(*a, *b, {.relative = 1e-2}).same);
    }

    void nonFiniteValuesAgreeOnlyWithThemselves() {
        constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
        constexpr double kInf = std::numeric_limits<double>::infinity();
        QCOMPARE(differenceOf(vector({1, kNan, kInf}), vector({1, kNan, kInf}), {}).agreement, Agreement::Same);
        const Difference difference = differenceOf(vector({1, kNan, kInf, 5}), vector({1, 0, -kInf, 5}), {});
        QCOMPARE(difference.count, 2);
        QCOMPARE(difference.position, 1);
        QCOMPARE(differenceOf(vector({1}), vector({1, 1}), {}).agreement, Agreement::ShapeDiffers);
    }
};

QTEST_GUILESS_MAIN(TestCompare)
#include "tst_compare.moc"
