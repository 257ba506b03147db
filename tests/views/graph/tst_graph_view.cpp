#include "core/analysis/diagnosis/diagnose.h"
#include "core/load/load.h"
#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"
#include "views/graph/signposts.h"
#include "views/graph/trace_scene.h"

#include <QDirIterator>
#include <QLineEdit>
#include <QPainter>
#include <QTest>

#include <random>

using namespace retrograde;
using namespace retrograde::graph;

namespace {

const std::string kOverwritten = "import torch\n"
                                 "x = torch.ones(3, requires_grad=True)\n"
                                 "y = x.exp()\n"
                                 "row = y[:2]\n"
                                 "row.add_(1)\n"
                                 "y.sum().backward()\n";

/// Round `faulty`, counted from zero, overwrites what its tanh saved.
std::string loopOf(int steps, int faulty) {
    return QString("import torch\n"
                   "w = torch.ones(2, requires_grad=True)\n"
                   "h = torch.ones(2)\n"
                   "for step in range(%1):\n"
                   "    h = h * w\n"
                   "    h = h.tanh()\n"
                   "    if step == %2:\n"
                   "        h.add_(1)\n"
                   "    h = h + 1\n"
                   "h.sum().backward()\n")
        .arg(steps)
        .arg(faulty)
        .toStdString();
}

Run examine(const TracePtr& trace) {
    return Run(trace, diagnose(*trace));
}

Run examine(const std::string& source) {
    return examine(runSource("model.py", source));
}

Scene sceneOf(const Run& run, Mode mode = Mode::Backward) {
    return sceneOfTrace(*run.trace, {.mode = mode, .finding = run.findings.empty() ? nullptr : run.findings.data()});
}

int boxTitled(const Scene& scene, const QString& title) {
    const auto found =
        std::find_if(scene.boxes.begin(), scene.boxes.end(), [&](const Box& box) { return box.title == title; });
    return found == scene.boxes.end() ? -1 : static_cast<int>(found - scene.boxes.begin());
}

QStringList titlesOf(const Scene& scene) {
    QStringList titles;
    for (const Box& box : scene.boxes) {
        titles << box.title;
    }
    return titles;
}

QStringList edgesOf(const Scene& scene, EdgeKind kind) {
    QStringList edges;
    for (const Edge& edge : scene.edges) {
        if (edge.kind == kind) {
            edges << scene.boxes[edge.from].title + " > " + scene.boxes[edge.to].title;
        }
    }
    return edges;
}

QStringList frameTitlesOf(const Scene& scene) {
    QStringList titles;
    for (const GroupFrame& frame : scene.frames) {
        titles << frame.title;
    }
    return titles;
}

struct Fixture {
    explicit Fixture(Run run) {
        panel.resize(900, 600);
        panel.show();
        panel.activateWindow();
        document.setRun(std::move(run));
        settle();
        canvas.setFocus();
    }

    void settle() {
        QVERIFY(QTest::qWaitFor([&] { return !panel.isBusy() && panel.picture() != nullptr; }, 120'000));
    }
    const Scene& scene() const { return canvas.scene(); }
    QPoint positionOf(int box) const { return canvas.toViewport(scene().boxRect(box).center()).toPoint(); }
    void click(int box) const { QTest::mouseClick(canvas.viewport(), Qt::LeftButton, {}, positionOf(box)); }
    void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {}) {
        QTest::keyClick(&canvas, key, modifiers);
        settle();
    }
    QString selectedTitle() const { return canvas.selected() < 0 ? QString() : scene().boxes[canvas.selected()].title; }
    bool showsSelection() const { return canvas.visibleArea().contains(scene().boxRect(canvas.selected())); }
    QImage shot() const { return canvas.viewport()->grab().toImage(); }

    Document document;
    GraphPanel panel{document};
    Canvas& canvas = panel.canvas();
};

} // namespace

class TestGraphView : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theGridFindsWhatAScanFinds() {
        std::mt19937 random(1);
        const auto upTo = [&](unsigned bound) { return static_cast<double>(random() % bound); };
        std::vector<layout::Rect> items(500);
        for (layout::Rect& item : items) {
            item = {upTo(3000), upTo(40000), upTo(300), upTo(random() % 20 == 0 ? 30000 : 80)};
        }
        const GridIndex index(items, {0, 0, 3300, 70000});
        for (int round = 0; round < 100; ++round) {
            const QRectF area(upTo(4000) - 500, upTo(42000) - 1000, upTo(2000), upTo(2000));
            std::vector<int> expected;
            for (int i = 0; i < std::ssize(items); ++i) {
                if (items[i].x <= area.right() && items[i].right() >= area.left() && items[i].y <= area.bottom() &&
                    items[i].bottom() >= area.top()) {
                    expected.push_back(i);
                }
            }
            QVERIFY(index.query(area) == expected);
        }
    }

    void theBackwardGraphTellsTheStory() {
        const Scene scene = sceneOf(examine(kOverwritten));
        const Box& failing = scene.boxes[scene.focus];
        QCOMPARE(failing.title, "ExpBackward0");
        QCOMPARE(failing.detail, QString::fromUtf8("y [3] · line 3"));
        QCOMPARE(failing.chips, QStringList{"result"});
        QCOMPARE(failing.look.state, NodeState::Failed);
        QCOMPARE(failing.look.overwritten, 1);
        QCOMPARE(scene.boxes[boxTitled(scene, "AccumulateGrad")].look.state, NodeState::NeverReached);
        QCOMPARE(edgesOf(scene, EdgeKind::Cause),
                 QStringList({"ExpBackward0 > CopySlices", "CopySlices > ExpBackward0"}));
        QVERIFY(edgesOf(scene, EdgeKind::Gradient).contains("backward() > SumBackward0"));
    }

    void bothSidesAreLinked() {
        const Scene scene = sceneOf(examine(kOverwritten), Mode::Both);
        QCOMPARE(edgesOf(scene, EdgeKind::Saved), QStringList{"exp > ExpBackward0"});
        QCOMPARE(edgesOf(scene, EdgeKind::View), QStringList({"exp > slice", "add_ > sum"}));
        const QRectF op = scene.boxRect(boxTitled(scene, "exp"));
        const QRectF node = scene.boxRect(boxTitled(scene, "ExpBackward0"));
        QVERIFY(op.right() < node.left() && qAbs(op.center().y() - node.center().y()) <= 1);
    }

    void aCulpritWithNoNodeIsDrawn() {
        const Scene scene = sceneOf(examine("import torch\n"
                                            "w = torch.ones(2, requires_grad=True)\n"
                                            "loss = (w * w).sum()\n"
                                            "with torch.no_grad():\n"
                                            "    w.sub_(1)\n"
                                            "loss.backward()\n"));
        QVERIFY(edgesOf(scene, EdgeKind::Cause).contains("sub_ > MulBackward0"));
        QCOMPARE(edgesOf(scene, EdgeKind::Gradient).count("MulBackward0 > AccumulateGrad"), 2);
    }

    void aNestedCallSitsByItsOuterNode() {
        const Scene scene = sceneOf(examine("import torch\n"
                                            "from torch.utils.checkpoint import checkpoint\n"
                                            "x = torch.ones(2, requires_grad=True)\n"
                                            "y = checkpoint(lambda t: t.sin().cos(), x, use_reentrant=True)\n"
                                            "y.exp().sum().backward()\n"));
        QCOMPARE(frameTitlesOf(scene), QStringList{"inside CheckpointFunctionBackward"});
        QCOMPARE(scene.boxes[scene.frames[0].end].title, "CheckpointFunctionBackward");
        QVERIFY(scene.frameRect(0).contains(scene.boxRect(boxTitled(scene, "SinBackward0"))));
        QCOMPARE(edgesOf(scene, EdgeKind::Nested), QStringList{"CheckpointFunctionBackward > backward()"});
    }

    void onlyThePathToTheFailureStartsOpen() {
        const Scene scene = sceneOf(examine(loopOf(1000, 456)));
        QCOMPARE(frameTitlesOf(scene), QStringList({"round 401 to 500", "round 451 to 460", "round 457"}));
        QVERIFY(scene.boxes.size() < 40);
        QCOMPARE(scene.boxes[scene.focus].title, "TanhBackward0");
        QCOMPARE(scene.boxes[boxTitled(scene, "round 1 to 100")].look.state, NodeState::NeverReached);
        QCOMPARE(scene.boxes[boxTitled(scene, "round 901 to 1000")].look.state, NodeState::Freed);
        // The weight belongs to no one round.
        QCOMPARE(scene.boxes[0].title, "AccumulateGrad");
    }

    void oneIterationIsDrawnAtATime() {
        Fixture view(examine("import torch\n"
                             "w = torch.ones(2, requires_grad=True)\n"
                             "for step in range(3):\n"
                             "    batch = torch.rand(2) * 2\n"
                             "    (batch * w).sum().backward()\n"));
        view.panel.setMode(Mode::Forward);
        view.settle();
        QCOMPARE(titlesOf(view.scene()).filter("mul").size(), 2);
        QVERIFY(titlesOf(view.scene()).contains("w"));
        QCOMPARE(view.panel.picture()->outline->iteration, IterationId(2));
        view.document.stepBy(Stride::Iteration, Direction::Back);
        view.settle();
        QCOMPARE(view.panel.picture()->outline->iteration, IterationId(1));
    }

    void aStoryBringsInTheIterationsThatItReaches() {
        const Scene scene = sceneOf(examine("import torch\n"
                                            "w = torch.ones(2, requires_grad=True)\n"
                                            "h = torch.ones(2)\n"
                                            "for step in range(9):\n"
                                            "    h = (h.detach() if step < 7 else h) * w\n"
                                            "    h.exp().sum().backward()\n"));
        QCOMPARE(frameTitlesOf(scene), QStringList({"iteration 6", "iteration 7"}));
    }

    void viewsFoldIntoTheEdgesOfALargeGraph() {
        Fixture view(examine("import torch\n"
                             "h = torch.ones(2, 2, requires_grad=True)\n"
                             "for step in range(30):\n"
                             "    h = h.t().unsqueeze(0).squeeze(0).sin()\n"
                             "h.sum().backward()\n"));
        QVERIFY(!titlesOf(view.scene()).contains("TBackward0"));
        view.document.toggleBreakpoint(Breakpoint::onOpType("UnsqueezeBackward0"));
        view.document.resume(Direction::Forward);
        view.settle();
        QCOMPARE(view.scene().edges.at(view.canvas.selectedEdge()).through, "t, unsqueeze, squeeze");
        view.panel.setShowsViews(true);
        view.settle();
        QCOMPARE(view.selectedTitle(), "UnsqueezeBackward0");
    }

    void steppingOpensTheGroupThatItEnters() {
        Fixture view(examine(loopOf(1000, 456)));
        view.document.toggleBreakpoint(Breakpoint::onOpType("MulBackward0"));
        view.document.resume(Direction::Back);
        view.settle();
        QVERIFY(frameTitlesOf(view.scene()).contains("round 458"));
        QVERIFY(view.selectedTitle() == "MulBackward0" && view.showsSelection());
        view.document.resume(Direction::Back);
        view.settle();
        QVERIFY(!frameTitlesOf(view.scene()).contains("round 458"));
    }

    void namesCanBeReadAtEveryZoom() {
        Fixture view(examine(loopOf(1000, 456)));
        view.press(Qt::Key_E);
        for (const double zoom : {0.5, 0.2, 0.05, 1e-6}) {
            view.canvas.setZoom(zoom);
            const std::vector<Signpost> posts = signpostsOf(view.scene(), view.canvas.paintOptions());
            QVERIFY(posts.size() >= 8);
            for (const Signpost& post : posts) {
                QCOMPARE(std::ranges::count_if(posts,
                                               [&](const Signpost& other) { return other.rect.intersects(post.rect); }),
                         1);
            }
        }
        auto* search = view.panel.findChild<QLineEdit*>();
        search->setText("SumBackward");
        QTest::keyClick(search, Qt::Key_Return);
        view.settle();
        QVERIFY(view.canvas.zoom() >= kSmallestTextZoom && view.showsSelection());
    }

    void aNeighbourhoodIsSmall() {
        const Run run = examine(loopOf(200, 100));
        const Scene scene = sceneAround(*run.trace, {}, {.finding = run.findings.data()}, 9);
        QCOMPARE(scene.boxes.size(), 9U);
        QCOMPARE(scene.boxes[scene.focus].look.state, NodeState::Failed);
    }

    void everyCaseIsDrawnWithItsFindingMarked() {
        QDirIterator cases("tests/cases/semantics", {"*.py"}, QDir::Files, QDirIterator::Subdirectories);
        QImage image(400, 400, QImage::Format_RGB32);
        int findings = 0;
        while (cases.hasNext()) {
            const Run run = examine(runFile(cases.next().toStdString()));
            for (const Mode mode : {Mode::Backward, Mode::Forward, Mode::Both}) {
                const Scene scene = sceneOf(run, mode);
                QPainter painter(&image);
                paintScene(painter, scene);
                if (run.findings.empty()) {
                    continue;
                }
                ++findings;
                QVERIFY2(scene.focus >= 0, qPrintable(cases.filePath()));
                if (run.findings[0].severity == Severity::Error && mode != Mode::Forward) {
                    QVERIFY2(scene.boxes[scene.focus].look.state == NodeState::Failed, qPrintable(cases.filePath()));
                }
            }
        }
        QVERIFY(findings > 100);
    }

    void opensOnTheFailingNode() {
        Fixture view(examine(loopOf(1000, 456)));
        QCOMPARE(view.panel.highlightedNode(), view.document.finding()->node);
        QVERIFY(view.showsSelection());
        QVERIFY(qAbs(view.positionOf(view.canvas.selected()).y() - view.canvas.viewport()->height() / 2) < 100);
    }

    void steppingBackRestoresThePicture() {
        Fixture view(examine(kOverwritten));
        const Picture* picture = view.panel.picture();
        view.document.setStep(StepId(0));
        std::vector<QImage> shots{view.shot()};
        while (view.document.timeline().canMove(Direction::Forward)) {
            view.document.stepInto(Direction::Forward);
            shots.push_back(view.shot());
        }
        QCOMPARE(view.selectedTitle(), "ExpBackward0");
        QVERIFY(shots.front() != shots.back());
        for (auto shot = shots.rbegin() + 1; shot != shots.rend(); ++shot) {
            view.document.stepInto(Direction::Back);
            QVERIFY(view.shot() == *shot);
        }
        QCOMPARE(view.panel.picture(), picture);
    }

    void mouseAndKeysSelect() {
        Fixture view(examine(kOverwritten));
        view.click(boxTitled(view.scene(), "SumBackward0"));
        QCOMPARE(view.document.trace()->nodes[view.document.selection().node].name.str(), "SumBackward0");
        view.press(Qt::Key_Up);
        QCOMPARE(view.selectedTitle(), "CopySlices");
        view.press(Qt::Key_Return);
        QCOMPARE(view.canvas.lookOf(view.canvas.selected()).state, NodeState::Running);
        view.press(Qt::Key_G);
        QCOMPARE(view.selectedTitle(), "add_");
    }

    void groupsOpenAndClose() {
        Fixture view(examine(loopOf(1000, 456)));
        const QStringList before = titlesOf(view.scene());
        const int group = boxTitled(view.scene(), "round 456");
        view.canvas.reveal(group);
        const QPointF top = view.canvas.toViewport(view.scene().boxRect(group).topLeft());
        view.click(group);
        view.press(Qt::Key_Return);
        const auto frame = static_cast<int>(frameTitlesOf(view.scene()).indexOf("round 456"));
        QVERIFY(frame >= 0);
        const QPointF corner = view.canvas.toViewport(view.scene().frameRect(frame).topLeft());
        QVERIFY(qAbs(corner.y() - top.y()) < 1);
        QTest::mouseClick(view.canvas.viewport(), Qt::LeftButton, {}, corner.toPoint() + QPoint(8, 8));
        view.settle();
        QCOMPARE(titlesOf(view.scene()), before);
        view.press(Qt::Key_E);
        QCOMPARE(view.scene().boxes.size(), view.document.trace()->nodes.size() + 1);
        QVERIFY(view.showsSelection());
    }

    void searchOpensThePathToAMatch() {
        Fixture view(examine(loopOf(1000, 456)));
        auto* search = view.panel.findChild<QLineEdit*>();
        QTest::keyClicks(search, "mulback");
        QTest::keyClick(search, Qt::Key_Return);
        view.settle();
        QCOMPARE(view.selectedTitle(), "MulBackward0");
        QVERIFY(frameTitlesOf(view.scene()).contains("round 1") && view.showsSelection());
        search->setText("line 10");
        QTest::keyClick(search, Qt::Key_Return);
        QCOMPARE(view.selectedTitle(), "SumBackward0");
    }

    void ancestorsOnly() {
        Fixture view(examine(kOverwritten));
        view.press(Qt::Key_A);
        QCOMPARE(titlesOf(view.scene()), QStringList({"AccumulateGrad", "ExpBackward0"}));
        view.press(Qt::Key_A);
        QVERIFY(boxTitled(view.scene(), "SumBackward0") >= 0);
    }

    void coloursFollowTheStep() {
        Fixture view(examine("import torch\nx = torch.ones(4, requires_grad=True)\n(x.exp() * 3).sum().backward()\n"));
        const int exp = boxTitled(view.scene(), "ExpBackward0");
        view.panel.setColouring(Colouring::GradientNorm);
        view.settle();
        QCOMPARE(view.canvas.lookOf(exp).figure, "6");
        view.document.resume(Direction::Forward);
        view.panel.setColouring(Colouring::SavedBytes);
        view.settle();
        QCOMPARE(view.canvas.lookOf(exp).figure, QString());
        view.document.setStep(view.document.trace()->runs.front().step);
        QCOMPARE(view.canvas.lookOf(exp).figure, "16 B");
    }

    void zoomHoldsThePointUnderTheCursor() {
        Fixture view(examine(loopOf(15, -1)));
        const QPointF cursor(420, 250);
        const QPointF held = view.canvas.toScene(cursor);
        const double zoom = view.canvas.zoom();
        QWheelEvent wheel(cursor, cursor, {}, {0, 240}, Qt::NoButton, Qt::ControlModifier, Qt::NoScrollPhase, false);
        QApplication::sendEvent(view.canvas.viewport(), &wheel);
        QVERIFY(view.canvas.zoom() > zoom);
        QVERIFY((view.canvas.toScene(cursor) - held).manhattanLength() < 0.01);
        view.press(Qt::Key_0);
        QVERIFY(view.canvas.visibleArea().adjusted(-1, -1, 1, 1).contains(view.scene().bounds()));
    }

    void aNewRunReplacesALayoutUnderWay() {
        Fixture view(examine(loopOf(1000, 456)));
        view.panel.setAllOpen(true);
        view.document.setRun(examine(kOverwritten));
        view.settle();
        QCOMPARE(view.selectedTitle(), "ExpBackward0");
        view.panel.setMode(Mode::Both);
        view.document.setRun({});
        QVERIFY(view.scene().boxes.empty() && !view.panel.isBusy());
    }
};

QTEST_MAIN(TestGraphView)
#include "tst_graph_view.moc"
