// Forward and backward over a chain of tiny ops: `retrograde check` as a user runs it, against PyTorch.
// Both run the same script, so each pays for its own interpreter. PyTorch's start and import do not count.

#include "tests/support/processes.h"

#include <QCoreApplication>
#include <QDir>
#include <QTemporaryFile>
#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cmath>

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

double secondsOfChildren() {
    rusage usage{};
    getrusage(RUSAGE_CHILDREN, &usage);
    const auto seconds = [](timeval time) {
        return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    };
    return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

/// The whole command, from its start to its exit. What it prints must contain `expected`.
double checkSeconds(const std::string& source, const char* expected) {
    QTemporaryFile file(QDir::temp().filePath(QStringLiteral("XXXXXX.py")));
    if (!file.open() || file.write(source.c_str()) < 0 || !file.flush()) {
        throw std::runtime_error("cannot write the model file");
    }
    const double before = secondsOfChildren();
    const auto result = retrograde::test::runRetrograde({QStringLiteral("check"), file.fileName()});
    if (!(result.out + result.err).contains(expected)) {
        throw std::runtime_error((result.out + result.err).toStdString());
    }
    return secondsOfChildren() - before;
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
            ours = std::min({ours, checkSeconds(chain(), "100,003 ops"), checkSeconds(chain(), "100,003 ops")});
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
    const char* endless = "import torch\ny = torch.ones(4, requires_grad=True)\nwhile True:\n    y = y * 1.0001\n";
    fmt::print("An endless loop that grows its graph is refused after {:.1f} s (target 5)\n",
               checkSeconds(endless, "limit"));
}
