// Forward and backward over a chain of tiny ops: the engine with its full trace, against PyTorch.
// Both run the same script, so each pays for its own interpreter.

#include "core/load/load.h"
#include "tests/support/processes.h"

#include <QCoreApplication>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

namespace {

constexpr int kOps = 100'000;
constexpr int kRounds = 3;

std::string chain() {
    return fmt::format("import torch\n"
                       "x = torch.full((4,), 0.5, requires_grad=True)\n"
                       "w = torch.full((4,), 1.01)\n"
                       "y = x\n"
                       "for i in range({}):\n"
                       "    y = (y * w).tanh()\n"
                       "y.sum().backward()\n",
                       kOps / 2);
}

double engineSeconds() {
    const std::clock_t start = std::clock();
    const retrograde::TracePtr trace = retrograde::runSource("chain.py", chain());
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (trace->fatalFailure() || trace->runs.size() != kOps + 2) {
        throw std::runtime_error("the chain did not run to its end");
    }
    return seconds;
}

double pytorchSeconds(bool anomalyMode) {
    const std::string timer = fmt::format("import sys, time, torch\n"
                                          "torch.set_num_threads(1)\n"
                                          "torch.autograd.set_detect_anomaly({})\n"
                                          "def once():\n"
                                          "    scope, start = {{}}, time.process_time()\n"
                                          "    exec(sys.argv[1], scope)\n"
                                          "    return time.process_time() - start\n"
                                          "print(min(once() for _ in range({})))\n",
                                          anomalyMode ? "True" : "False", anomalyMode ? 2 : 4);
    const auto result = retrograde::test::runPython(
        {QStringLiteral("-c"), QString::fromStdString(timer), QString::fromStdString(chain())});
    if (result.status != 0) {
        throw std::runtime_error(result.err.toStdString());
    }
    return result.out.toDouble();
}

} // namespace

int main(int argc, char** argv) {
    const QCoreApplication application(argc, argv);
    // The sides take turns, so that a slow spell of the machine does not fall on one of them alone.
    double ours = INFINITY;
    std::array<double, 2> pytorch{INFINITY, INFINITY};
    for (int round = 0; round < kRounds; ++round) {
        for (const bool anomalyMode : {false, true}) {
            ours = std::min({ours, engineSeconds(), engineSeconds()});
            pytorch[anomalyMode ? 1 : 0] = std::min(pytorch[anomalyMode ? 1 : 0], pytorchSeconds(anomalyMode));
        }
    }
    fmt::print("Chain of {} four-element ops, forward and backward; best CPU time, one thread\n", kOps);
    fmt::print("  Retrograde      {:6.2f} us an op\n", ours / kOps * 1e6);
    for (const bool anomalyMode : {false, true}) {
        const double theirs = pytorch[anomalyMode ? 1 : 0];
        fmt::print("  {:15} {:6.2f} us an op; Retrograde is {:.1f} times as fast (target {})\n",
                   anomalyMode ? "detect_anomaly" : "PyTorch", theirs / kOps * 1e6, theirs / ours,
                   anomalyMode ? 10 : 3);
    }
}
