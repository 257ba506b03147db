#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/execution.h"
#include "core/analysis/partition/knapsack.h"
#include "core/analysis/partition/memory.h"
#include "core/load/load.h"

#include <QFile>
#include <QJsonDocument>
#include <QJsonObject>
#include <QTest>
#include <fmt/format.h>

#include <random>
#include <set>

using namespace retrograde;
using namespace retrograde::partition;

namespace {

const QString kCases = "tests/cases/partition/";

JointGraphPtr graphOfCase(const QString& name, const RunOptions& options = {}) {
    return buildJointGraph(runFile((kCases + name + ".py").toStdString(), options));
}

TracePtr runBody(const std::string& body) {
    return runSource("model.py",
                     "import torch\nimport torch.nn.functional as F\nfrom torch.utils.checkpoint import checkpoint\n"
                     "x = torch.randn(4, 4, requires_grad=True)\nw = torch.randn(4, 4, requires_grad=True)\n" +
                         body + "\n");
}

QString namesOf(const JointGraph& graph, const std::vector<JointId>& nodes) {
    QStringList names;
    for (const JointId node : nodes) {
        names << QString::fromStdString(graph.nodes[node].name);
    }
    return names.join(' ');
}

/// Whether each graph has all that it reads, and backward repeats no draw.
bool isSound(const Partition& partition) {
    const JointGraph& graph = *partition.graph;
    const auto covers = [&](std::set<JointId> have, const std::vector<JointId>& order,
                            const std::vector<JointId>& results) {
        for (const JointId id : order) {
            const JointIds& inputs = graph.nodes[id].inputs;
            if (!std::all_of(inputs.begin(), inputs.end(), [&](JointId input) { return have.contains(input); })) {
                return false;
            }
            have.insert(id);
        }
        return std::all_of(results.begin(), results.end(), [&](JointId result) { return have.contains(result); });
    };
    std::set<JointId> inputs;
    for (const JointNode& node : graph.nodes) {
        inputs.insert(node.kind == JointKind::Input ? graph.nodes.idOf(node) : JointId());
    }
    std::set<JointId> received(partition.saved.begin(), partition.saved.end());
    received.insert(graph.seeds.begin(), graph.seeds.end());
    std::vector<JointId> gradients;
    std::transform(graph.gradients.begin(), graph.gradients.end(), std::back_inserter(gradients),
                   std::mem_fn(&GradientOutput::node));
    const bool redraws = std::any_of(partition.backward.begin(), partition.backward.end(), [&](JointId id) {
        return graph.nodes[id].traits.isRandom && !graph.nodes[id].checkpointed;
    });
    return !partition.fault && !redraws && covers(inputs, partition.forward, graph.roots) &&
           covers(inputs, partition.forward, partition.saved) && covers(received, partition.backward, gradients);
}

bool works(const Partition& partition) {
    return isSound(partition) && execute(partition).gradientsMatch == true;
}

/// A program of `length` random steps on 4 x 4 tensors, with views, writes, draws and several results.
std::string randomProgram(std::mt19937& random, int length) {
    static const char* const steps[] = {"{0}.sin()",
                                        "{0}.tanh()",
                                        "{0} * {1}",
                                        "{0} + {1}",
                                        "{0} @ {1}",
                                        "{0}.t()",
                                        "{0} * {1}.sum(1, keepdim=True)",
                                        "{0}.softmax(1)",
                                        "F.dropout({0}, 0.5)",
                                        "{0} * {1}.max(0).values",
                                        "torch.cat({0}.chunk(2)[::-1])",
                                        "{0} * {1}.detach()",
                                        "({0} + 1).relu_()",
                                        "{0}.clone()\nv{2}[1:3] *= {1}[:2]",
                                        "{0}.clone()\nv{2}.t()[0].add_({1}[1])",
                                        "F.layer_norm({0}, (4,))",
                                        "{0} * torch.rand_like({1})",
                                        "{0}[0].expand(4, 4)"};
    std::string text = "v0 = x\nv1 = w\n";
    for (int i = 2; i < length + 2; ++i) {
        const std::string other = fmt::format("v{}", random() % i);
        const std::string step =
            fmt::format(fmt::runtime(steps[random() % std::size(steps)]), fmt::format("v{}", i - 1), other, i);
        text += fmt::format("v{} = {}\n", i, step);
    }
    return text + fmt::format("v{}.sin().sum().backward()", length + 1);
}

/// The lowest price of a set of saved nodes from which backward can work without breaking a ban.
/// None if there are too many sets to try.
std::optional<std::int64_t> cheapestByBruteForce(const Partition& partition) {
    const JointGraph& graph = *partition.graph;
    std::vector<int> bitOf(graph.nodes.size(), -1);
    int bits = 0;
    for (const JointNode& node : graph.nodes) {
        if (node.side != Side::Backward && node.kind != JointKind::Tuple) {
            bitOf[graph.nodes.idOf(node).index] = bits++;
        }
    }
    if (bits > 12) {
        return std::nullopt;
    }
    std::int64_t cheapest = INT64_MAX;
    for (int set = 0; set < 1 << bits; ++set) {
        std::vector<bool> available;
        std::int64_t price = 0;
        for (const JointNode& node : graph.nodes) {
            const Decision& decision = partition.decisions[graph.nodes.idOf(node)];
            const int bit = bitOf[available.size()];
            const bool isSaved = bit >= 0 && (set >> bit & 1) != 0;
            price += isSaved ? decision.price : 0;
            available.push_back(isSaved || (decision.ban == Ban::None &&
                                            std::all_of(node.inputs.begin(), node.inputs.end(),
                                                        [&](JointId input) { return available[input.index]; })));
        }
        if (std::all_of(graph.gradients.begin(), graph.gradients.end(),
                        [&](const GradientOutput& gradient) { return available[gradient.node.index]; })) {
            cheapest = std::min(cheapest, price);
        }
    }
    return cheapest;
}

std::int64_t priceOf(const Partition& partition) {
    std::int64_t price = 0;
    for (const JointId node : partition.saved) {
        price += partition.decisions[node].price;
    }
    return price;
}

} // namespace

class TestPartition : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void casesGivePyTorchsFigures_data() {
        QTest::addColumn<QJsonObject>("expected");
        QFile file(kCases + "expected.json");
        QVERIFY(file.open(QIODevice::ReadOnly));
        const QJsonObject cases = QJsonDocument::fromJson(file.readAll()).object();
        QCOMPARE(cases.size(), 13);
        for (const QString& name : cases.keys()) {
            QTest::newRow(qPrintable(name)) << cases[name].toObject();
        }
    }
    void casesGivePyTorchsFigures() {
        QFETCH(QJsonObject, expected);
        const QString name = QString::fromUtf8(QTest::currentDataTag());
        const auto figure = [&](const char* key) { return std::int64_t(expected[QLatin1String(key)].toInteger()); };
        // The eager backward reads dropout's mask as floats, where PyTorch's traced one reads bytes.
        const std::int64_t widerMask = name == "dropout" ? 3 * 256 * 256 : 0;
        const JointGraphPtr graph = graphOfCase(name);
        QCOMPARE(graph->eagerActivationBytes, figure("eager_activation_bytes"));

        const Partition plain = cut(graph);
        QCOMPARE(plain.activationBytes, figure("min_cut_no_detach_activation_bytes"));
        QCOMPARE(plain.inputBytes, figure("min_cut_no_detach_input_bytes"));
        for (const JointId node : plain.recomputed) {
            QVERIFY(!graph->nodes[node].traits.isHeavy && !graph->nodes[node].traits.isRandom);
        }
        const Partition byDefault = cut(graph, {.method = Method::Default});
        QCOMPARE(byDefault.activationBytes, figure("default_activation_bytes") + widerMask);
        const Partition half = cut(graph, {.budget = 0.5});
        const Partition least = cut(graph, {.budget = 0});
        QVERIFY(half.activationBytes <= plain.activationBytes);
        QCOMPARE(least.activationBytes, name == "dropout" ? 256 * 256 : 0);
        QVERIFY(works(plain) && works(byDefault) && works(half) && works(least));

        QCOMPARE(cut(graphOfCase(name, {{.shapesOnly = true}})).activationBytes, plain.activationBytes);
    }

    void everyKindOfProgramPartitions_data() {
        QTest::addColumn<QString>("body");
        QTest::newRow("write through a view") << "y = x * w\ny[1].mul_(w[0])\ny.t()[2:] += 1\n(y * y).sum().backward()";
        QTest::newRow("stale view") << "y = x.sin()\nv = y[1:]\ny.add_(w)\nv.exp().sum().backward()";
        QTest::newRow("fills a constant")
            << "y = torch.zeros(2, 4)\ny[0] = x[1].sin()\ny[1] = y[0] + w[0]\ny.cos().sum().backward()";
        QTest::newRow("transposed in place") << "y = x * w\ny.t_()\n(y @ w).sin().sum().backward()";
        QTest::newRow("in place across types") << "y = x * 2\ny.mul_(w.double())\ny.sin().sum().backward()";
        QTest::newRow("explicit seed") << "(x * w).sin().backward(torch.randn(4, 4))";
        QTest::newRow("two roots") << "y = x.exp()\ntorch.autograd.backward([y.sum(), (y * w).mean()])";
        QTest::newRow("root is a leaf") << "x.backward(torch.ones(4, 4))";
        QTest::newRow("grad of an intermediate") << "y = x.exp()\ntorch.autograd.grad((y * y).sum(), [y, x])";
        QTest::newRow("gradient penalty")
            << "g, = torch.autograd.grad((x @ w).tanh().sum(), x, create_graph=True)\n(g * g).sum().backward()";
        QTest::newRow("hook") << "y = x.sin()\ny.register_hook(lambda g: g * w.detach())\n(y * y).sum().backward()";
        QTest::newRow("second step") << "for i in range(2):\n    (x @ w).tanh().sum().backward()\n    with "
                                        "torch.no_grad():\n        w -= w.grad";
        QTest::newRow("write through data") << "y = x.exp()\ny.data.mul_(2)\n(y * w).sum().backward()";
        QTest::newRow("running statistics")
            << "m, v = torch.zeros(4), torch.ones(4)\n(F.batch_norm(x, m, v, training=True) * w).sum().backward()";
        QTest::newRow("index put") << "y = x.sin()\ny[torch.tensor([0, 2])] = w[:2]\n(y[y > 0] ** 2).sum().backward()";
        QTest::newRow("checkpoint")
            << "checkpoint(lambda a: F.dropout(a @ w).tanh(), x.exp(), use_reentrant=False).sum().backward()";
        QTest::newRow("reentrant checkpoint")
            << "checkpoint(lambda a: F.dropout(a @ w).tanh(), x.exp(), use_reentrant=True).sum().backward()";
    }
    void everyKindOfProgramPartitions() {
        QFETCH(QString, body);
        const TracePtr trace = runBody(body.toStdString());
        QVERIFY(!trace->fatalFailure());
        const JointGraphPtr graph = buildJointGraph(trace);
        QVERIFY(!graph->gradients.empty());
        for (const double budget : {1.0, 0.5, 0.0}) {
            QVERIFY2(works(cut(graph, {.budget = budget})), qPrintable(QString::number(budget)));
        }
        QVERIFY(works(cut(graph, {.method = Method::Default})));
    }

    void randomGraphsHaveValidAndMinimalCuts() {
        std::mt19937 random(7);
        int compared = 0;
        for (int round = 0; round < 150; ++round) {
            const std::string program = randomProgram(random, round < 100 ? 1 + round % 4 : 14);
            const JointGraphPtr graph = buildJointGraph(runBody(program));
            for (const double budget : {1.0, 0.6, 0.2, 0.0}) {
                const Partition partition = cut(graph, {.budget = budget});
                QVERIFY2(works(partition), program.c_str());
                if (const auto cheapest = budget == 1 ? cheapestByBruteForce(partition) : std::nullopt) {
                    QVERIFY2(priceOf(partition) == *cheapest, program.c_str());
                    ++compared;
                }
            }
            // Any pin gives either a cut that works or a fault on a node that the pin covers.
            const JointId node(random() % graph->nodes.size());
            const Partition pinned = cut(graph, {.pins = {{node, static_cast<Pin>(random() % 3)}}});
            QVERIFY2(pinned.fault ? pinned.fault->node == node || graph->nodes[pinned.fault->node].inputs[0] == node
                                  : works(pinned),
                     program.c_str());
        }
        QVERIFY(compared >= 50);
    }

    void aWrongGraphIsCaught() {
        auto graph = std::make_shared<JointGraph>(*graphOfCase("cos_cos"));
        graph->nodes[graph->find("sin")].overload = Symbol("cos");
        QCOMPARE(execute(cut(graph)).gradientsMatch, std::optional(false));
        QCOMPARE(gradientsMatch(cut(graph)), std::optional(false));
    }

    void withoutValuesNothingIsClaimed() {
        QVERIFY(!execute(cut(graphOfCase("dropout", {{.shapesOnly = true}}))).gradientsMatch.has_value());
    }

    void pinsMoveTheCut() {
        const JointGraphPtr graph = graphOfCase("cos_cos");
        const auto savedUnder = [&](const char* name, Pin pin) {
            const Partition partition = cut(graph, {.pins = {{graph->find(name), pin}}});
            return works(partition) ? namesOf(*graph, partition.saved) : "broken";
        };
        QCOMPARE(namesOf(*graph, cut(graph).saved), "add_2");
        QCOMPARE(savedUnder("cos", Pin::Saved), "cos neg_1");
        QCOMPARE(savedUnder("add_2", Pin::Recomputed), "add_1 d");
        QCOMPARE(savedUnder("add_2", Pin::Dropped), "neg neg_1");
    }

    void droppingAReturnedTensorIsInvalid_data() {
        QTest::addColumn<QString>("node");
        QTest::addColumn<QString>("code");
        QTest::newRow("returned_as_is") << "exp" << "torch.exp(x)";
        QTest::newRow("input_returned_as_is") << "x" << "torch.randn(";
    }
    void droppingAReturnedTensorIsInvalid() {
        QFETCH(QString, node);
        QFETCH(QString, code);
        const JointGraphPtr graph = graphOfCase(QString::fromUtf8(QTest::currentDataTag()));
        QCOMPARE(namesOf(*graph, cut(graph).saved), node);
        QVERIFY(cut(graph).backward.empty());

        const JointId id = graph->find(node.toStdString());
        const Partition partition = cut(graph, {.pins = {{id, Pin::Dropped}}});
        QVERIFY(partition.fault);
        QCOMPARE(partition.fault->node, id);
        QCOMPARE(graph->gradients.at(partition.fault->gradient.value()).name, "x.grad");
        QVERIFY(kindId(partition.fault->finding.kind) == "invalid-partition");
        const Location cause = locate(*graph->trace, partition.fault->finding.causedAt);
        QVERIFY(QString::fromUtf8(graph->trace->sources().file(cause.file).line(cause.span.line)).contains(code));
        QVERIFY_THROWS_EXCEPTION(std::invalid_argument, execute(partition));
    }

    void aDrawCannotBePinnedAsRecomputed() {
        const JointGraphPtr graph = graphOfCase("dropout");
        const JointId draw = graph->find("bernoulli");
        const Partition partition = cut(graph, {.budget = 0, .pins = {{draw, Pin::Recomputed}}});
        QVERIFY(partition.fault && partition.fault->node == draw);
        QVERIFY(explain(partition, draw).text().find("random") != std::string::npos);
    }

    void aCheckpointIsRecomputedAtAnyBudget() {
        const JointGraphPtr graph = buildJointGraph(
            runBody("checkpoint(lambda a: (a @ w).tanh(), x.exp(), use_reentrant=False).sum().backward()"));
        QCOMPARE(namesOf(*graph, cut(graph).recomputed), "mm_1 tanh_1");
        QCOMPARE(graph->eagerActivationBytes, 64);
    }

    void earlierStepsAreInputs() {
        const TracePtr trace = runBody(
            "h = torch.zeros(4, 4)\nfor i in range(3):\n    h = (h.detach() @ w + x).tanh()\n    h.sum().backward()");
        QCOMPARE(outermostCalls(*trace).size(), 3U);
        QCOMPARE(buildJointGraph(trace)->nodes.size(), buildJointGraph(trace, outermostCalls(*trace)[0])->nodes.size());
    }

    void aMovingAverageOfTheWeightsIsAnInput() {
        const JointGraphPtr graph = buildJointGraph(runBody("m = torch.zeros(4, 4)\nfor i in range(2):\n    (x @ w @ "
                                                            "m).sum().backward()\n    m.lerp_(w.detach(), 0.1)"));
        QVERIFY(!graph->find("lerp") && graph->liesInInput(graph->find("m")));
    }

    void aVariableMayLookLikeANumberedName() {
        const JointGraphPtr graph =
            buildJointGraph(runBody("exp_2, exp_1 = torch.ones(4), torch.ones(4)\n"
                                    "((x * exp_2).exp().exp().exp() * exp_1).sum().backward()"));
        QCOMPARE(namesOf(*graph, {JointId(0), JointId(1), JointId(2), JointId(3), JointId(4), JointId(5), JointId(6)}),
                 "x exp_2 mul exp exp_1 exp_3 exp_1_1");
    }

    void pricesPass32Bits() {
        const TracePtr trace = runSource("big.py",
                                         "import torch\nx = torch.ones(2 ** 22, 2 ** 22, requires_grad=True)\n(x + "
                                         "x).exp().cos().sum().backward()\n",
                                         {{.shapesOnly = true}});
        const Partition partition = cut(buildJointGraph(trace));
        QVERIFY(isSound(partition));
        QCOMPARE(partition.inputBytes + partition.activationBytes, std::int64_t{1} << 46);
    }

    void runsWithNothingToPartitionAreRefused() {
        QVERIFY_THROWS_EXCEPTION(Unsupported, buildJointGraph(runBody("y = x * 2")));
        QVERIFY_THROWS_EXCEPTION(Unsupported, buildJointGraph(runBody("x.exp().add_(1).sum().backward()")));
    }

    void theRecomputationIsInTheSteps() {
        const Execution execution = execute(cut(graphOfCase("cos_cos")));
        const Trace& trace = *execution.trace;
        QStringList inBackward;
        for (const Step& step : trace.steps) {
            if (step.kind == StepKind::Op && step.call) {
                inBackward << QString::fromStdString(trace.tensors[trace.outputsOf(OpId(step.subject))[0]].name.str());
            }
        }
        QCOMPARE(inBackward.join(' '), "expand cos sin neg mul sin_1 neg_1 mul_1");
        QCOMPARE(trace.slots.size(), 1U);
    }

    void memoryFallsWithTheBudget() {
        const JointGraphPtr graph =
            buildJointGraph(runBody("y = x.repeat(64, 64)\nfor i in range(6):\n    y = y.tanh()\ny.sum().backward()"));
        constexpr std::int64_t kEach = 256 * 256 * 4;
        const MemoryCurve eager = eagerMemory(*graph);
        const std::vector<MemoryShare> lines = savedByLine(*graph->trace, eager);
        QCOMPARE(lines.size(), 1U);
        QCOMPARE(lines[0].label, "model.py:8");
        QCOMPARE(lines[0].bytes, 6 * kEach);
        for (const MemoryCurve& curve :
             {eager, partitionedMemory(cut(graph)), partitionedMemory(cut(graph, {.budget = 0}))}) {
            std::int64_t held = 0;
            for (const Holding& holding : curve.atPeak) {
                held += holding.bytes;
            }
            QCOMPARE(held, curve.peak.bytes);
            QVERIFY(std::is_sorted(curve.samples.begin(), curve.samples.end(),
                                   [](const auto& a, const auto& b) { return a.step < b.step; }));
        }
        const std::vector<BudgetPoint> points =
            budgetCurve(graphOfCase("transformer_block", {{.shapesOnly = true}}), {}, 5);
        QCOMPARE(points.front().activationBytes, 0);
        QCOMPARE(points[2].activationBytes, 1'179'648); // PyTorch's figure at a budget of 0.5.
        QVERIFY(points[0].recomputeCost > points[2].recomputeCost && points[2].recomputeCost > points[4].recomputeCost);
    }

    void theKnapsackBeatsGreed() {
        QCOMPARE(packKnapsack({{6, 7}, {5, 5}, {5, 5}, {11, 99}}, 10), (std::vector{false, true, true, false}));
    }
};

QTEST_APPLESS_MAIN(TestPartition)
#include "tst_partition.moc"
