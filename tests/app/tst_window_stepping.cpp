// Stepping, breakpoints, and moving between findings.

#include "core/trace/gap_kind.h"
#include "tests/app/window_fixture.h"

#include <QDir>
#include <QLabel>
#include <QLineEdit>
#include <QTextBrowser>
#include <QWindow>

using namespace retrograde;
using namespace retrograde::test;

class WindowSteppingTest : public QObject, WindowFixture {
    Q_OBJECT

private Q_SLOTS:
    void init() { setUp(); }
    void cleanup() { tearDown(); }

    void thePartitionCasesOpen() {
        const QFileInfoList cases = QDir("tests/cases/partition").entryInfoList({"*.py"});
        QVERIFY(cases.size() >= 13);
        for (const QFileInfo& each : cases) {
            QVERIFY2(open(each.absoluteFilePath()) && document().trace(), qPrintable(notice(Topic::Run)));
            press(Qt::Key_F10);
            QVERIFY2(highlighted() != "none", qPrintable(each.fileName()));
        }
    }

    void opensOnTheFailingNodeAndTheCulpritLine() {
        QVERIFY(open(write("a [*] b.py", kOverwritten)));
        QCOMPARE(window_->windowHandle()->title(), "a [*] b.py");
        QCOMPARE(kind(), "saved-tensor-modified");
        QCOMPARE(highlighted(), "ExpBackward0");
        QCOMPARE(document().stateOf(document().selection().node), NodeState::Failed);
        QCOMPARE(editor().marks().selected.line, 4);
        QCOMPARE(window_->workbench().output().toPlainText(), "sum True\n");

        press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(highlighted(), "AddBackward0");
        press(Qt::Key_F10, Qt::ShiftModifier);
        QCOMPARE(highlighted(), "CosBackward0");
        press(Qt::Key_F10);
        QCOMPARE(highlighted(), "AddBackward0");
        press(Qt::Key_F2);
        QCOMPARE(highlighted(), "ExpBackward0");
        press(Qt::Key_F7);
        QCOMPARE(editor().marks().stepLine, 4);
        press(Qt::Key_1, Qt::AltModifier);
        QCOMPARE(editor().marks().stepLine, 3);
    }

    void stepsIntoAndOutOfAReentrantBackward() {
        QVERIFY(open(":/examples/reentrant_backward_fixed.py"));
        const auto depth = [&] { return document().trace()->steps[document().step()].depth; };
        QCOMPARE(highlighted(), "SumBackward0");
        press(Qt::Key_B, Qt::ControlModifier);
        QTest::keyClicks(window_->focusWidget(), "RunsInnerGraphBackward");
        QTest::keyClick(named<QLineEdit>(*window_, "Op or node type to stop at"), Qt::Key_Return);
        press(Qt::Key_F8);
        QCOMPARE(highlighted(), "RunsInnerGraphBackward");
        const StepId outer = document().step();

        press(Qt::Key_F11);
        press(Qt::Key_F11);
        QCOMPARE(highlighted(), "MulBackward0");
        QCOMPARE(depth(), 1);
        press(Qt::Key_F12);
        QCOMPARE(highlighted(), "AccumulateGrad");
        QCOMPARE(depth(), 0);
        const StepId after = document().step();
        press(Qt::Key_F11, Qt::ShiftModifier);
        QCOMPARE(depth(), 1);
        press(Qt::Key_F12, Qt::ShiftModifier);
        QCOMPARE(document().step(), outer);
        press(Qt::Key_F10);
        QCOMPARE(document().step(), after);
    }

    void stopsAtEachKindOfBreakpoint() {
        QVERIFY(open(write("m.py", kOverwritten)));
        const auto backTo = [&] {
            press(Qt::Key_F2);
            press(Qt::Key_F8, Qt::ShiftModifier);
            const QString place = QString("%1 on line %2").arg(highlighted()).arg(editor().marks().stepLine);
            press(Qt::Key_F9, Qt::ControlModifier | Qt::ShiftModifier);
            press(Qt::Key_F2);
            return place;
        };
        press(Qt::Key_F9);
        QCOMPARE(backTo(), "ExpBackward0 on line 3");
        press(Qt::Key_F7, Qt::ShiftModifier);
        QCOMPARE(backTo(), "AddBackward0 on line 4");
        QTest::mouseClick(editor().gutter(), Qt::LeftButton, {}, QPoint(5, editor().middleOf(6)));
        QCOMPARE(editor().marks().breakpoints, std::vector{6});
        QCOMPARE(backTo(), "CosBackward0 on line 6");
        QVERIFY(document().timeline().breakpoints().empty());

        QVERIFY(open(":/examples/masked_log.py"));
        document().setStep(StepId(0));
        press(Qt::Key_F9, Qt::ShiftModifier);
        press(Qt::Key_F8);
        QCOMPARE(document().trace()->steps[document().step()].kind, StepKind::Op);
        QCOMPARE(highlighted(), "LogBackward0");
        press(Qt::Key_F8);
        QCOMPARE(document().trace()->steps[document().step()].kind, StepKind::Node);
    }

    void goesBackAndForwardThroughSelections() {
        QVERIFY(open(write("m.py", kOverwritten)));
        press(Qt::Key_2, Qt::AltModifier);
        QCOMPARE(highlighted(), "AddBackward0");
        press(Qt::Key_BracketLeft, Qt::ControlModifier);
        QCOMPARE(highlighted(), "ExpBackward0");
        QCOMPARE(document().step(), document().finding()->step);
        press(Qt::Key_BracketRight, Qt::ControlModifier);
        QCOMPARE(highlighted(), "AddBackward0");
    }

    void findsInTheSourceAndRunsToTheCursor() {
        QVERIFY(open(write("m.py", kOverwritten)));
        document().setStep(StepId(0));
        press(Qt::Key_1, Qt::ControlModifier);
        press(Qt::Key_F, Qt::ControlModifier);
        QTest::keyClicks(window_->focusWidget(), "cos");
        QCOMPARE(editor().textCursor().selectedText(), "cos");
        press(Qt::Key_Escape);
        press(Qt::Key_F10, Qt::ControlModifier);
        QCOMPARE(highlighted(), "CosBackward0");
    }

    void playRunsToABreakpoint() {
        QVERIFY(open(write("m.py", kClean)));
        document().toggleBreakpoint(Breakpoint::onOpType("sum"));
        const StepId hit = document().timeline().hitsOf(0).front();
        press(Qt::Key_F8);
        press(Qt::Key_Space, Qt::ControlModifier);
        QCOMPARE(document().step(), StepId(0));
        QTRY_COMPARE(document().step(), hit);
        QTest::qWait(700);
        QCOMPARE(document().step(), hit);
    }

    void racingErrorsReplayInEitherOrder() {
        QVERIFY(open(QFileInfo("tests/cases/semantics/core/two_errors_race.py").absoluteFilePath()));
        QCOMPARE(document().findings().size(), 1);
        QVERIFY(trigger("Keep Going After Errors") && settle());
        QCOMPARE(document().findings().size(), 2);
        const QString first = kind();
        press(Qt::Key_F4);
        const QString second = kind();
        QVERIFY(first != second);
        auto* details = named<QTextBrowser>(*window_, "Details of the finding");
        for (const QString& expected : {second, first}) {
            QVERIFY(details->toHtml().contains("href=\"first:1\""));
            Q_EMIT details->anchorClicked(QUrl("first:1"));
            QVERIFY(settle());
            QCOMPARE(kind(), expected);
        }
    }

    void onlyACompleteRunHasNoProblems() {
        QVERIFY(open(write("m.py", kClean)));
        const auto saysNoProblems = [&] {
            const auto labels = window_->findChildren<QLabel*>();
            return std::any_of(labels.begin(), labels.end(), [](const QLabel* label) {
                return label->isVisible() && label->text().contains("No problems found");
            });
        };
        QTRY_VERIFY(saysNoProblems());
        QVERIFY(!named<QLabel>(*window_, "Coverage")->isVisible());

        auto trace = std::make_shared<Trace>(*document().trace());
        trace->addGap({GapKind::ForwardMode, trace->steps[StepId(0)].stack});
        trace->addGap({GapKind::TensorSubclass, {}, "<b>Masked"});
        for (const auto& findings :
             {std::vector<Finding>(), {Finding{.severity = Severity::Note, .message = "A note."}}}) {
            document().setRun(Run(trace, findings));
            QTRY_VERIFY(!saysNoProblems());
            const auto* gap = named<QLabel>(*window_, "Not examined");
            QVERIFY(gap->isVisible() && gap->text().contains("forward-mode") && gap->text().contains("1 more"));
            QVERIFY(named<QLabel>(*window_, "Coverage")->text().contains("2 parts"));
            QVERIFY(named<QTextBrowser>(*window_, "Details of the finding")->toPlainText().contains("<b>Masked"));
        }
    }

    void gradcheckIsInTheMenu() {
        QVERIFY(open(write("m.py", R"(import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad
Square.apply(torch.tensor([2.0, 3.0], requires_grad=True)).sum().backward()
)")));
        QCOMPARE(kind(), "none");
        QVERIFY(trigger("Check Custom Gradients") && settle());
        QCOMPARE(kind(), "wrong-gradient");
    }
};

QTEST_MAIN(WindowSteppingTest)
#include "tst_window_stepping.moc"
