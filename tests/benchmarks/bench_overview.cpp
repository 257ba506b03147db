// The overview of 10,000 iterations by 1,000 parameters at 1920x1080: how long it takes to appear, and the GUI thread's
// CPU time for a frame and for a step to another iteration. Exits with 1 if the target is missed.

#include "core/load/load.h"
#include "core/trace/ledger.h"
#include "views/overview/overview_panel.h"

#include <QApplication>
#include <QElapsedTimer>

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <random>

using namespace retrograde;

namespace {

constexpr int kIterations = 10'000;
constexpr int kParameters = 1000;
constexpr int kFrames = 40;
constexpr double kTargetMilliseconds = 16;

std::shared_ptr<Ledger> longLedger() {
    auto ledger = std::make_shared<Ledger>();
    std::vector<LeafId> all;
    for (int i = 0; i < kParameters; ++i) {
        const std::string name =
            fmt::format("model.blocks.{}.layer{}.{}", i / 10, i % 10 / 2, i % 2 == 0 ? "weight" : "bias");
        all.push_back(ledger->leaves.add({.name = name, .sizes = {64, 64}, .isParameter = true, .born = i + 1}));
    }
    const LeafSetId set = ledger->sets.add(all);
    const PatternId pattern = ledger->patterns.add({{.kind = ActKind::Accumulated, .leaves = set}});
    std::mt19937 random(1);
    std::uniform_real_distribution<float> noise(0.5F, 2);
    for (int number = 0; number < kIterations; ++number) {
        LedgerRow row{.number = number, .pattern = pattern, .values = {100.0 / (number + 10)}, .measured = set};
        for (int i = 0; i < kParameters; ++i) {
            row.measures.push_back(
                {.gradNorm = noise(random) / static_cast<float>(i + 1), .weightNorm = 1, .change = 1e-3F});
        }
        ledger->rows.push_back(std::move(row));
    }
    return ledger;
}

template <class Work>
double percentile90(Work work) {
    const auto now = [] {
        timespec time{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
    };
    std::vector<double> times(kFrames);
    for (double& time : times) {
        const double start = now();
        work();
        QCoreApplication::processEvents();
        time = now() - start;
    }
    std::ranges::sort(times);
    return times[kFrames * 9 / 10];
}

} // namespace

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    const auto trace = std::make_shared<Trace>(*runSource("model.py", "import torch\n"
                                                                      "w = torch.ones(2, requires_grad=True)\n"
                                                                      "for step in range(50):\n"
                                                                      "    w.exp().sum().backward()\n"));
    trace->ledger = longLedger();
    Document document;
    OverviewPanel panel(document);
    panel.resize(1920, 1080);
    panel.show();
    QElapsedTimer clock;
    clock.start();
    document.setRun(Run(trace));
    while (panel.isBusy()) {
        QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
    }
    QCoreApplication::processEvents();
    const double first = static_cast<double>(clock.elapsed()) / 1000;
    const double frame = percentile90([&] { panel.update(); });
    const double step = percentile90([&] { document.stepBy(Stride::Iteration, Direction::Back); });
    const bool missed = std::max(frame, step) > kTargetMilliseconds;
    fmt::print(
        "{} iterations by {} parameters: first picture {:.2f} s  frame {:.1f} ms  step {:.1f} ms  target {} ms{}\n",
        kIterations, kParameters, first, frame, step, kTargetMilliseconds, missed ? "  MISSED" : "");
    return missed ? 1 : 0;
}
