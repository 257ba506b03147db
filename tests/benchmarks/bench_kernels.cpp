// Replays a training step with values and its full trace, against the same step in eager PyTorch.
// With --smoke it runs once on tiny inputs, which only shows that it works.

#include "core/engine/replay.h"
#include "core/kernels/kernels.h"
#include "core/load/load.h"
#include "tests/support/processes.h"

#include <QCoreApplication>
#include <QTemporaryDir>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <limits>

namespace {

double replaySeconds(const std::shared_ptr<const retrograde::Program>& program) {
    const std::clock_t start = std::clock();
    const retrograde::TracePtr trace = retrograde::replay(program, {});
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (trace->fatalFailure() || trace->runs.empty()) {
        throw std::runtime_error("the step did not run to its end");
    }
    return seconds;
}

void compare(const char* name, int size, const char* description, int repeats) {
    const QTemporaryDir folder;
    const auto pytorch =
        retrograde::test::runPython({QStringLiteral("tests/benchmarks/model_steps.py"), QString::fromUtf8(name),
                                     folder.path(), QString::number(repeats), QString::number(size)});
    if (pytorch.status != 0) {
        throw std::runtime_error(pytorch.err.toStdString());
    }
    const auto program = retrograde::runFile(folder.filePath(QStringLiteral("model.pt2")).toStdString())->program;
    double ours = std::numeric_limits<double>::infinity();
    for (int i = 0; i < repeats; ++i) {
        ours = std::min(ours, replaySeconds(program));
    }
    const double theirs = pytorch.out.toDouble();
    fmt::print("  {} ({}): {:.0f} ms against {:.0f} ms, {:.2f} times PyTorch's time (target 1.5)\n", name,
               fmt::format(fmt::runtime(description), size), ours * 1e3, theirs * 1e3, ours / theirs);
}

} // namespace

int main(int argc, char** argv) {
    const QCoreApplication application(argc, argv);
    const bool isSmokeRun = QCoreApplication::arguments().contains(QStringLiteral("--smoke"));
    const int repeats = isSmokeRun ? 1 : 4;
    rg_set_thread_count(1);
    fmt::print("Forward and backward with values; best CPU time, one thread, {} kernels\n", rg_instruction_set());
    compare("ResNet-18", isSmokeRun ? 32 : 224, "batch 8, {} px", repeats);
    compare("GPT-2", isSmokeRun ? 8 : 128, "4 layers, width 256, 2 x {} tokens", repeats);
}
