#include "core/program/instruction_table.h"
#include "core/program/number_map.h"
#include "core/program/observation.h"

#include <QTest>

#include <cmath>

using namespace retrograde;

namespace {

std::shared_ptr<Observation> plainObservation() {
    auto seen = std::make_shared<Observation>();
    seen->recorded = seen->isExotic = true;
    seen->versions = {-1, 300};
    const ObservedTensor tensor{.array = Array::shapeOnly({{2, 1LL << 40}, {0, 3}, 7, DType::Half}),
                                .version = 5,
                                .requiresGrad = true,
                                .nonFinite = true,
                                .device = Symbol("cuda:1"),
                                .node = NodeKey(70'000)};
    seen->outputs = {tensor, {.exists = false}};
    seen->written = {{Register(9), tensor}};
    seen->nodes = {{NodeKey(70'000), Symbol("MulBackward0"), {{}, {NodeKey(3), Symbol("ExpBackward0"), 2}}},
                   {.slots = {{{Symbol("self"), Register(4), 6}}}}};
    return seen;
}

} // namespace

class ProgramTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyKindOfOperandSurvivesPacking() {
        const Instruction written{.opcode = Opcode::Function,
                                  .caught = true,
                                  .stack = StackId(0),
                                  .name = Symbol("Square"),
                                  .operands = {Operand(), true, INT64_MIN, -1, 0.1, -INFINITY, DType::BFloat16, "größe",
                                               "", Operand::Integers{-1, 128, INT64_MAX}, Operand::Integers(),
                                               Operand::Reals{2.5}, Register(UINT32_MAX - 1),
                                               Operand::List{Register(0), Register()}},
                                  .outputs = {Register(), Register(1 << 21)},
                                  .body = BlockId(127),
                                  .callback = CallbackId(128)};
        InstructionTable table;
        table.add({});
        const InstructionId id = table.add(written);
        const Instruction read = table[id];
        QVERIFY(read.operands == written.operands);
        QVERIFY(std::tie(read.opcode, read.caught, read.stack, read.name, read.outputs, read.body, read.callback) ==
                std::tie(written.opcode, written.caught, written.stack, written.name, written.outputs, written.body,
                         written.callback));
        QVERIFY(!read.observation);
        QCOMPARE(table.opcodeOf(id), Opcode::Function);
        QCOMPARE(table.stackOf(id), StackId(0));
    }

    void anObservationSurvivesPacking() {
        const std::shared_ptr<const Observation> written = plainObservation();
        InstructionTable table;
        const auto read = table[table.add({.observation = written})].observation;
        QVERIFY(read != written);
        QVERIFY(read->recorded && read->isExotic && !read->isView && !read->isRegion);
        QCOMPARE(read->versions, written->versions);
        for (const ObservedTensor& tensor : {read->outputs.at(0), read->written.at(0).seen}) {
            QVERIFY(tensor.array.layout() == written->outputs[0].array.layout());
            QVERIFY(tensor.version == 5 && tensor.requiresGrad && tensor.nonFinite && !tensor.isInference);
            QVERIFY(tensor.device == "cuda:1" && tensor.node == NodeKey(70'000));
        }
        QVERIFY(!read->outputs.at(1).exists && read->written[0].tensor == Register(9));
        const ObservedNode& node = read->nodes.at(0);
        QVERIFY(node.key == NodeKey(70'000) && node.name == "MulBackward0" && !node.slots);
        QVERIFY(node.edges.at(0).name.empty() && node.edges.at(1).key == NodeKey(3) && node.edges[1].port == 2);
        const ObservedSlot slot = read->nodes.at(1).slots.value_or(std::vector<ObservedSlot>()).at(0);
        QVERIFY(slot.name == "self" && slot.tensor == Register(4) && slot.version == 6);
    }

    void whatCannotBePackedIsKeptWhole() {
        const std::vector<void (*)(Observation&)> additions{
            [](Observation& seen) { seen.outputs[1].array = Array::zeros({2}, DType::Float32); },
            [](Observation& seen) { seen.written[0].seen.packed = Buffer::allocate(8); },
            [](Observation& seen) { seen.reloads.emplace_back(); },
            [](Observation& seen) { seen.nodes[0].gradients.emplace_back(); },
            [](Observation& seen) { seen.error = std::make_shared<ObservedError>(); },
            [](Observation& seen) { seen.backward = std::make_shared<ObservedBackward>(); },
        };
        InstructionTable table;
        for (const auto add : additions) {
            const std::shared_ptr<Observation> seen = plainObservation();
            add(*seen);
            QVERIFY(table[table.add({.observation = seen})].observation == seen);
        }
    }

    void settingOneInstructionLeavesTheOthersAndCopies() {
        InstructionTable table;
        const InstructionId first = table.reserve();
        const InstructionId second = table.add({.name = Symbol("exp")});
        table.set(first, {.name = Symbol("log")});
        const InstructionTable copy = table;
        table.set(first, {.name = Symbol("sin"), .operands = {1, 2, 3}});
        QVERIFY(table[first].name == "sin" && table[second].name == "exp" && copy[first].name == "log");
    }

    void numbersMayLieAnywhere() {
        NumberMap<Register> map;
        const std::vector<std::int64_t> numbers{0, 63, 64, -1, -64, INT64_MAX, INT64_MIN};
        for (std::size_t i = 0; i < numbers.size(); ++i) {
            map[numbers[i]] = Register(i);
        }
        for (std::size_t i = 0; i < numbers.size(); ++i) {
            QCOMPARE(map.find(numbers[i]), Register(i));
        }
        QVERIFY(!map.find(1) && !map.find(1000));
    }
};

QTEST_APPLESS_MAIN(ProgramTest)
#include "tst_program.moc"
