// The min-cut partition of stacked transformer blocks, against PyTorch's partitioner on the same model.

#include "core/analysis/partition/partition.h"
#include "core/load/load.h"
#include "tests/support/processes.h"

#include <QCoreApplication>
#include <QFile>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>

namespace {

/// Gives PyTorch's joint graph 8,000 nodes. The program's argument, if it has one, replaces it.
constexpr int kBlocks = 47;
constexpr int kRepeats = 5;

/// Defines `stack` and its `inputs`.
std::string stackedBlocks(int blocks) {
    QFile file(QStringLiteral("tests/cases/partition/transformer_block.py"));
    if (!file.open(QIODevice::ReadOnly)) {
        throw std::runtime_error("run this from the repository's root");
    }
    const QByteArray block = file.readAll().replace("return (out * out).mean()", "return out");
    return fmt::format("{}"
                       "weights = [g1, b1, wq, wk, wv, wo, g2, b2, w_up, b_up, w_down, b_down]\n"
                       "inputs = [x] + [w.detach().clone().requires_grad_() for w in weights * {}]\n"
                       "def stack(x, *all_weights):\n"
                       "    for i in range(0, len(all_weights), 12):\n"
                       "        x = model(x, *all_weights[i:i + 12])\n"
                       "    return (x * x).mean()\n",
                       block.left(block.indexOf("loss =")).toStdString(), blocks);
}

constexpr const char* kPyTorchTimer = R"(
import os, sys, time, torch
from torch._functorch.aot_autograd import aot_function
from torch._functorch.partitioners import min_cut_rematerialization_partition
torch.set_num_threads(1)
exec(sys.argv[1])
results = []
def timed(joint, *arguments, **options):
    nodes, start = len(joint.graph.nodes), time.process_time()
    halves = min_cut_rematerialization_partition(joint, *arguments, **options)
    results.append((nodes, time.process_time() - start))
    return halves
for count in (13, len(inputs)):  # One block first, to pay for the lazy imports.
    aot_function(stack, lambda graph, _: graph, partition_fn=timed)(*inputs[:count])
print(*results[-1])
)";

} // namespace

int main(int argc, char** argv) {
    using namespace retrograde;
    const QCoreApplication application(argc, argv);
    const std::string model = stackedBlocks(argc > 1 ? std::stoi(argv[1]) : kBlocks);
    const TracePtr trace = runSource("stack.py", model + "stack(*inputs).backward()\n", {{.shapesOnly = true}});
    double seconds = 1e9;
    std::size_t nodes = 0;
    for (int i = 0; i < kRepeats; ++i) {
        const std::clock_t start = std::clock();
        nodes = partition::cut(partition::buildJointGraph(trace)).decisions.size();
        seconds = std::min(seconds, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    }
    fmt::print("Retrograde: {} joint nodes in {:.4f} s, building the graph included\n", nodes, seconds);

    const auto peer =
        test::runPython({QStringLiteral("-c"), QString::fromUtf8(kPyTorchTimer), QString::fromStdString(model)});
    const QList<QByteArray> figures = peer.out.trimmed().split(' ');
    if (peer.status != 0 || figures.size() != 2) {
        fmt::print(stderr, "PyTorch's partitioner did not run: {}\n", peer.err.toStdString());
        return 1;
    }
    fmt::print("PyTorch:    {} joint nodes in {:.4f} s\n", figures[0].toInt(), figures[1].toDouble());
    fmt::print("Retrograde is {:.0f} times as fast (target: 20)\n", figures[1].toDouble() / seconds);
}
