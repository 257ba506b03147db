#include "core/load/load.h"
#include "views/compare/compare_view.h"
#include "views/compare/run_side.h"
#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"
#include "views/panels/source/code_editor.h"

#include <QAbstractItemModelTester>
#include <QPushButton>
#include <QTableView>
#include <QTest>

using namespace retrograde;

namespace {

/// `middle` is line 4 and computes `h` from `y`.
TracePtr modelWith(const std::string& middle) {
    return runSource("model.py", "import torch\n"
                                 "x = torch.tensor([0.5, 1.0], requires_grad=True)\n"
                                 "y = x.exp()\n" +
                                     middle + "\nloss = h.sum()\nloss.backward()\n");
}

struct Fixture {
    Fixture(const std::string& a, const std::string& b) : view(modelWith(a), modelWith(b)) {
        view.resize(1200, 800);
        view.show();
        const auto isIdle = [&] {
            return !view.isBusy() && !view.side(0).graph().isBusy() && !view.side(1).graph().isBusy();
        };
        QVERIFY(QTest::qWaitFor(isIdle, 120'000));
    }

    graph::Canvas& canvas(int side) const { return view.side(side).graph().canvas(); }
    QString selected(int side) const {
        return canvas(side).selected() < 0 ? QString() : canvas(side).scene().boxes[canvas(side).selected()].title;
    }

    CompareView view;
    QAbstractItemModelTester tester{view.table().model(), QAbstractItemModelTester::FailureReportingMode::QtTest};
};

} // namespace

class TestCompareView : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void opensWhereTheRunsPart() {
        const Fixture both("h = y.sin()", "h = y.cos()");
        QVERIFY(both.view.verdict().startsWith(QChar(u'✕')));
        QCOMPARE(both.selected(0), "sin");
        QCOMPARE(both.selected(1), "cos");
        QCOMPARE(both.view.side(1).editor().marks().story.at(0).line, 4);
        QCOMPARE(both.view.table().model()->index(0, 0).data().toString(), "loss");
    }

    void gradientsThatPartShowTheBackwardGraph() {
        const Fixture both("h = y * y", "h = y * y.detach()");
        QVERIFY2(both.selected(0).endsWith("Backward0"), qPrintable(both.selected(0)));
        QVERIFY2(both.selected(1).endsWith("Backward0"), qPrintable(both.selected(1)));
    }

    void theOtherSideFollows() {
        const Fixture both("h = y.sin()", "h = y.cos()");
        QTest::keyClick(&both.canvas(0), Qt::Key_Up);
        QCOMPARE(both.selected(1), "exp");
        QCOMPARE(both.view.side(1).editor().marks().selected.line, 3);
        QTest::keyClick(&both.canvas(1), Qt::Key_Down);
        QCOMPARE(both.selected(0), QString());
        both.view.table().selectRow(0);
        QCOMPARE(both.selected(0), "sum");
        QTest::mouseClick(both.view.findChild<QPushButton*>(), Qt::LeftButton);
        QCOMPARE(both.selected(0), "sin");
    }

    void aSoundRewriteAgrees() {
        const Fixture both("h = y * 2", "h = y + y");
        QVERIFY(both.view.verdict().startsWith(QChar(u'✓')));
        QVERIFY(both.view.findChild<QPushButton*>()->isHidden());
    }
};

QTEST_MAIN(TestCompareView)
#include "tst_compare_view.moc"
