// The graph panel on large runs at 1920x1080, beside Graphviz's dot on the whole graph.
// Times are CPU time, that of the layout process included. Exits with 1 if a target is missed.
// With --small it runs small models only, to show that it works.

#include "core/load/load.h"
#include "tests/benchmarks/large_models.h"
#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"
#include "views/graph/trace_scene.h"

#include <QApplication>
#include <QProcess>
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>

using namespace retrograde;
using namespace retrograde::bench;
using namespace retrograde::graph;

namespace {

constexpr int kDotLimitSeconds = 20;
constexpr int kFrames = 40;

/// The graph of DenseNet-121, with fewer channels.
std::string denseNet() {
    return fmt::format(R"({}
def norm(x):
    return F.relu(F.batch_norm(x, None, None, weight(x.shape[1]), weight(x.shape[1]), training=True))

def conv(x, size):
    return F.conv2d(x, weight(2, x.shape[1], size, size), padding=size // 2)

x = F.max_pool2d(norm(conv(torch.randn(2, 3, 16, 16), 7)), 2)
for layers in (6, 12, 24, 16):
    features = [x]
    for layer in range(layers):
        features.append(conv(norm(conv(norm(torch.cat(features, 1)), 1)), 3))
    x = norm(torch.cat(features, 1))
    if layers != 16:
        x = F.avg_pool2d(conv(x, 1), 2)
F.linear(x.mean((2, 3)), weight(10, x.shape[1]), weight(10)).sum().backward()
)",
                       kPrelude);
}

double cpuSeconds() {
    double seconds = 0;
    for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
        rusage usage{};
        getrusage(who, &usage);
        for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
            seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
        }
    }
    return seconds;
}

template <class Work>
double timed(Work work) {
    const double start = cpuSeconds();
    work();
    return cpuSeconds() - start;
}

template <class Change>
double settled(const GraphPanel& panel, Change change) {
    return timed([&] {
        for (change(); panel.isBusy();) {
            QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
        }
        QCoreApplication::processEvents();
    });
}

/// The 90th percentile, in milliseconds, of a change and the painting that it causes.
template <class Change>
double frameTime(const GraphPanel& panel, Change change) {
    std::vector<double> times(kFrames);
    for (double& time : times) {
        time = settled(panel, change);
    }
    std::sort(times.begin(), times.end());
    return 1000 * times[kFrames * 9 / 10];
}

class Bench {
public:
    void panelOn(const std::string& name, const std::string& source, double layoutTarget) {
        const Run run(runSource("model.py", source));
        fmt::print("{}, {} nodes\n", name, run.trace->nodes.size());
        Document document;
        GraphPanel panel(document);
        panel.resize(1920, 1080);
        panel.show();
        report("first picture", settled(panel, [&] { document.setRun(run); }), 1, "s");
        report("full layout", settled(panel, [&] { panel.setAllOpen(true); }), layoutTarget, "s");
        Canvas& canvas = panel.canvas();
        document.setStep(run.trace->runs[RunId(run.trace->runs.size() / 2)].step);
        for (const double zoom : {1.0, 0.6, 0.4, 0.1, 0.0}) {
            canvas.setZoom(zoom);
            const auto pan = [&] { canvas.centerOn(canvas.visibleArea().center() + QPointF(0, 30 / canvas.zoom())); };
            report(fmt::format("frame at {:.3g}% zoom", 100 * canvas.zoom()), frameTime(panel, pan), 16, "ms");
        }
        canvas.setZoom(1);
        report("step forward", frameTime(panel, [&] { document.stepInto(Direction::Forward); }), 16, "ms");
        report("step back", frameTime(panel, [&] { document.stepInto(Direction::Back); }), 16, "ms");
    }

    static void besideDot(const std::string& name, const std::string& source) {
        const TracePtr trace = runSource("model.py", source);
        Scene scene;
        const double ours = timed([&] { scene = sceneOfTrace(*trace, {.expandAll = true}); });
        std::string text = "digraph { node [shape=box, label=\"\", fixedsize=true, width=2, height=0.6];\n";
        for (const Edge& edge : scene.edges) {
            text += fmt::format("{} -> {};\n", edge.to, edge.from);
        }
        QProcess dot;
        const double theirs = timed([&] {
            dot.start(QStringLiteral("prlimit"), {QStringLiteral("--cpu=%1").arg(kDotLimitSeconds),
                                                  QStringLiteral("dot"), QStringLiteral("-Tplain")});
            dot.write(QByteArray::fromStdString(text + "}\n"));
            dot.closeWriteChannel();
            dot.waitForFinished(-1);
        });
        const bool finished = dot.exitStatus() == QProcess::NormalExit;
        if (dot.error() == QProcess::FailedToStart || (finished && dot.exitCode() != 0)) {
            fmt::print("  {:<26}dot could not be run\n", name);
            return;
        }
        fmt::print("  {:<26}{:>6} nodes  ours {:.3f} s  dot {}{:.2f} s  {}{:.1f}x\n", name, trace->nodes.size(), ours,
                   finished ? "" : "stopped at ", theirs, finished ? "" : "over ", theirs / ours);
    }

    bool missed = false;

private:
    void report(const std::string& what, double value, double target, const char* unit) {
        fmt::print("  {:<26}{:>8.3f} {:<2}  target {} {}{}\n", what, value, unit, target, unit,
                   value > target ? "  MISSED" : "");
        missed = missed || value > target;
    }
};

} // namespace

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    Bench bench;
    if (QApplication::arguments().contains(QLatin1String("--small"))) {
        bench.panelOn("LSTM of 200 steps", lstm(200), 2);
        Bench::besideDot("Transformer, 2 layers", transformer(2));
        return runSource("model.py", denseNet())->failures.empty() ? 0 : 1;
    }
    bench.panelOn("Transformer", transformer(1400), 2);
    bench.panelOn("LSTM of 6,000 steps", lstm(6000), 2);
    bench.panelOn("DenseNet-121", denseNet(), 1);
    fmt::print("Every node laid out, from a cold cache, beside dot on the whole graph\n");
    Bench::besideDot("Transformer, 12 layers", transformer(12));
    Bench::besideDot("Transformer, 48 layers", transformer(48));
    Bench::besideDot("LSTM, 25 steps", lstm(25));
    Bench::besideDot("LSTM, 50 steps", lstm(50));
    Bench::besideDot("DenseNet-121", denseNet());
    return bench.missed ? 1 : 0;
}
