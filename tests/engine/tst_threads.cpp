// What engines on different threads share: the kernels' pool, the names, a program and its values.

#include "core/engine/replay.h"
#include "core/kernels/kernels.h"
#include "core/load/load.h"

#include <QTest>

#include <future>

using namespace retrograde;

namespace {

constexpr const char* kScript = R"(
import torch
import torch.nn.functional as F
image = torch.randn(4, 8, 48, 48)
kernel = torch.randn(16, 8, 3, 3, requires_grad=True)
features = F.max_pool2d(F.batch_norm(F.conv2d(image, kernel), None, None, training=True).relu(), 2).flatten(2)
(features.transpose(1, 2) @ features).softmax(-1).square().sum().backward()
)";

std::vector<double> gradientOf(const Trace& trace) {
    const auto isKernel = [](const NamedTensor& variable) { return variable.name == "kernel"; };
    return std::find_if(trace.variables.begin(), trace.variables.end(), isKernel)->gradValues.toDoubles();
}

template <class Work>
auto onFourThreads(Work work) {
    std::vector<std::future<decltype(work())>> results(4);
    std::generate(results.begin(), results.end(), [&] { return std::async(std::launch::async, work); });
    return results;
}

} // namespace

class ThreadsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void replaysOfOneProgramRunSideBySide() {
        rg_set_thread_count(1);
        const TracePtr alone = runSource("model.py", kScript);
        const std::vector<double> expected = gradientOf(*alone);
        const double largest = *std::max_element(expected.begin(), expected.end());
        QVERIFY(largest > 0);
        rg_set_thread_count(3);
        for (auto& result : onFourThreads([&] { return replay(alone->program, {}); })) {
            const std::vector<double> actual = gradientOf(*result.get());
            QVERIFY(std::ranges::equal(actual, expected,
                                       [&](double a, double b) { return std::abs(a - b) < largest / 100; }));
        }
    }

    void everyThreadGetsTheSameSymbols() {
        const auto internMany = [] {
            std::vector<Symbol> symbols;
            for (int i = 0; i < 5000; ++i) {
                const std::string text = "layer" + std::to_string(i);
                symbols.push_back(Symbol(text) == text ? Symbol(text) : Symbol());
            }
            return symbols;
        };
        for (auto& result : onFourThreads(internMany)) {
            const std::vector<Symbol> symbols = result.get();
            QVERIFY(symbols == internMany() && std::ranges::none_of(symbols, &Symbol::empty));
        }
    }
};

QTEST_APPLESS_MAIN(ThreadsTest)
#include "tst_threads.moc"
