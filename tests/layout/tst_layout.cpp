#include "core/layout/layouter.h"

#include <QFile>
#include <QRectF>
#include <QTemporaryDir>
#include <QTest>

#include <random>
#include <thread>

using namespace retrograde::layout;
using namespace std::chrono_literals;

namespace {

Graph boxes(int count) {
    return {.boxes = std::vector<Box>(count, {120, 40})};
}

Graph diamond() {
    Graph graph = boxes(4);
    graph.edges = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};
    return graph;
}

/// Box 0 is a weight that every step reads, and the last box stacks the output of every step.
Graph unrolledLoop(int steps) {
    Graph graph = boxes(2 + 4 * steps);
    for (int first = 1; first < 4 * steps; first += 4) {
        graph.edges.insert(graph.edges.end(), {{first, 0},
                                               {first + 1, first},
                                               {first + 2, first},
                                               {first + 3, first + 1},
                                               {first + 3, first + 2},
                                               {4 * steps + 1, first + 3}});
        if (first > 1) {
            graph.edges.push_back({first, first - 1});
        }
    }
    return graph;
}

Graph randomGraph(unsigned seed) {
    std::mt19937 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    Graph graph;
    const int count = 8 + below(seed % 4 == 0 ? 260 : 40);
    for (int i = 0; i < count; ++i) {
        const int column = seed % 2 == 0 ? 0 : below(2);
        const bool beside = column == 1 && i > 0 && graph.boxes.back().column == 0 && below(2) == 0;
        graph.boxes.push_back({60.0 + below(120), 30.0 + below(50), column, beside, below(20) == 0});
        for (int inputs = i == 0 ? 0 : below(3); inputs > 0; --inputs) {
            const int other = i - 1 - below(below(6) == 0 ? i : std::min(i, 4));
            graph.edges.push_back(below(2) == 0 ? Edge{i, other, below(3) - 1} : Edge{other, i, below(3) - 1});
        }
    }
    if (seed % 2 == 0) {
        graph.groups = {{1, count - 1, 80}, {1, count / 2, 400}, {count / 2, count - 2, 80}};
    }
    return graph;
}

QRectF toQt(const Rect& rect) {
    return {rect.x, rect.y, rect.width, rect.height};
}

bool touches(const Point& point, const Rect& box) {
    return (point.y == box.y || point.y == box.bottom()) && point.x >= box.x && point.x <= box.right();
}

/// The first thing that is wrong with a picture, or nothing.
QString faultIn(const Graph& graph, const Layout& layout) {
    const auto hitsBox = [&](const QRectF& area, const Rect* except = nullptr) {
        return std::any_of(layout.boxes.begin(), layout.boxes.end(), [&](const Rect& box) {
            return &box != except && toQt(box).adjusted(1, 1, -1, -1).intersects(area);
        });
    };
    for (const Rect& box : layout.boxes) {
        if (hitsBox(toQt(box), &box) || !toQt(layout.bounds).contains(toQt(box))) {
            return "a box overlaps another or is out of bounds";
        }
    }
    for (size_t i = 0; i < graph.edges.size(); ++i) {
        const Route& route = layout.routes[i];
        const auto points = layout.pointsOf(route);
        if (points.size() < 2 || (route.touchesFrom && !touches(points.front(), layout.boxes[graph.edges[i].from])) ||
            (route.touchesTo && !touches(points.back(), layout.boxes[graph.edges[i].to]))) {
            return QString("edge %1 misses its box").arg(i);
        }
        for (size_t k = 1; k < points.size(); ++k) {
            const QRectF sweep(QPointF(points[k - 1].x, points[k - 1].y), QPointF(points[k].x, points[k].y));
            if (hitsBox(sweep.normalized().adjusted(-0.1, -0.1, 0.1, 0.1))) {
                return QString("edge %1 crosses a box").arg(i);
            }
        }
    }
    for (size_t i = 0; i < graph.groups.size(); ++i) {
        const QRectF frame = toQt(layout.groups[i]);
        for (int box = 0; box < std::ssize(graph.boxes); ++box) {
            const bool isMember = box >= graph.groups[i].first && box < graph.groups[i].end;
            if (isMember ? !frame.contains(toQt(layout.boxes[box])) : frame.intersects(toQt(layout.boxes[box]))) {
                return QString("box %1 is on the wrong side of frame %2").arg(box).arg(i);
            }
        }
    }
    return {};
}

} // namespace

class TestLayout : public QObject {
    Q_OBJECT

    std::string fakeProgram(const QByteArray& body) {
        QFile file(folder_.filePath(QString("layout-%1").arg(++programs_)));
        file.open(QIODevice::WriteOnly);
        file.write("#!/bin/sh\n" + body + "\n");
        file.setPermissions(QFile::ReadOwner | QFile::WriteOwner | QFile::ExeOwner);
        return file.fileName().toStdString();
    }

    QTemporaryDir folder_;
    int programs_ = 0;
    const Options patient_{.timeLimit = 120s};

private Q_SLOTS:
    void graphvizPlacesADiamond() {
        const Layout layout = *Layouter().layOut(diamond(), patient_);
        QCOMPARE(layout.statistics.byGraphviz, 1);
        QCOMPARE(layout.boxes[1].y, layout.boxes[2].y);
        QVERIFY(layout.boxes[0].bottom() < layout.boxes[1].y && layout.boxes[1].bottom() < layout.boxes[3].y);
        QCOMPARE(faultIn(diamond(), layout), QString());
    }

    void randomGraphsAreDrawnClean_data() {
        QTest::addColumn<bool>("graphviz");
        QTest::newRow("graphviz") << true;
        QTest::newRow("fallback") << false;
    }
    void randomGraphsAreDrawnClean() {
        QFETCH(bool, graphviz);
        Layouter layouter(graphviz ? findLayoutProgram() : "");
        for (unsigned seed = 0; seed < 24; ++seed) {
            const Graph graph = randomGraph(seed);
            const Layout layout = *layouter.layOut(graph, patient_);
            const QString fault = faultIn(graph, layout);
            QVERIFY2(fault.isEmpty(), qPrintable(QString("seed %1: %2").arg(seed).arg(fault)));
            QCOMPARE(graphviz ? layout.statistics.byFallback : layout.statistics.byGraphviz, 0);
        }
    }

    void parallelEdgesStayApart() {
        Graph square = boxes(2);
        square.edges = {{1, 0}, {1, 0}};
        const Layout layout = *Layouter().layOut(square);
        QVERIFY(layout.pointsOf(layout.routes[0])[0].x != layout.pointsOf(layout.routes[1])[0].x);
    }

    void aParameterSitsJustAboveItsConsumer() {
        Graph graph = boxes(6);
        graph.edges = {{1, 2}, {2, 3}, {3, 4}, {4, 5}, {0, 5}};
        const Layout layout = *Layouter().layOut(graph);
        QCOMPARE(layout.boxes[0].y, layout.boxes[4].y);
    }

    void aLongLoopCostsFewPiecesAndLinearInk() {
        const Graph graph = unrolledLoop(6000);
        const Layout layout = *Layouter().layOut(graph, patient_);
        QVERIFY(layout.statistics.pieces > 100);
        QVERIFY(layout.statistics.byGraphviz < 10);
        QVERIFY(layout.bounds.width < 4000);
        double ink = 0;
        for (const Route& route : layout.routes) {
            ink += std::abs(layout.pointsOf(route).front().y - layout.pointsOf(route).back().y);
        }
        QVERIFY(ink < 10 * layout.bounds.height);
    }

    void aSecondLayoutComesFromTheCache() {
        Layouter layouter;
        layouter.layOut(diamond(), patient_);
        QCOMPARE(layouter.layOut(diamond())->statistics.fromCache, 1);
    }

    void aBrokenChildGetsTheFallback_data() {
        QTest::addColumn<QByteArray>("body");
        QTest::newRow("hangs") << QByteArray("exec sleep 600");
        QTest::newRow("dies") << QByteArray("kill -KILL $$");
        QTest::newRow("stops short") << QByteArray("printf ab");
        QTest::newRow("talks nonsense") << QByteArray("exec yes 2>/dev/null");
    }
    void aBrokenChildGetsTheFallback() {
        QFETCH(QByteArray, body);
        const Layout layout = *Layouter(fakeProgram(body)).layOut(diamond(), {.timeLimit = 300ms});
        QCOMPARE(layout.statistics.byFallback, 1);
        QCOMPARE(faultIn(diamond(), layout), QString());
    }

    void cancelEndsTheWait() {
        std::atomic<bool> cancel = false;
        const std::jthread canceller([&] {
            std::this_thread::sleep_for(50ms);
            cancel = true;
        });
        QVERIFY(!Layouter(fakeProgram("exec sleep 3600")).layOut(diamond(), {.timeLimit = 3600s, .cancel = &cancel}));
    }

    void oddGraphs() {
        QVERIFY(Layouter().layOut({})->boxes.empty());
        Graph graph = boxes(1);
        graph.edges = {{0, 0}};
        QCOMPARE(Layouter().layOut(graph)->routes[0].pointCount, 0U);
        graph.edges = {{0, 1}};
        QVERIFY_THROWS_EXCEPTION(std::invalid_argument, Layouter().layOut(graph));
    }

    void malformedRequestsAreRefused() {
        const Piece piece{{{0, 10}, {1, 0}}, {{0, 1}}};
        QVERIFY(decode(encode(piece)) == piece);
        for (const std::vector<std::int32_t>& words : {std::vector<std::int32_t>{},
                                                       {2, 0, 10},
                                                       {-1},
                                                       {1, 0, 10, 0, 1},
                                                       {1, -1, 10},
                                                       {2, 0, INT32_MAX, 0, INT32_MAX}}) {
            QVERIFY(!decode(words));
        }
    }
};

QTEST_GUILESS_MAIN(TestLayout)
#include "tst_layout.moc"
