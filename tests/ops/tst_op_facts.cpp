// What the analyses look up about an op, whether or not the engine has it.

#include "core/ops/ops.h"

#include <QTest>

using namespace retrograde;

namespace {

const OpFacts& facts(std::string_view op) {
    return factsOf(Symbol(op));
}

} // namespace

class TestOpFacts : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void anInPlaceTwinSharesThem() {
        QVERIFY(facts("masked_fill_.Scalar").has(kMasks));
        QCOMPARE(facts("div_.Tensor").domain.value().argument, 1U);
    }

    void anUnknownOverloadHasThoseOfItsName() {
        QVERIFY(builtinOps().find("log.out") == nullptr);
        QVERIFY(facts("log.out").domain.value().low > 0);
    }

    void opsThatTheEngineLacksHaveSome() {
        QVERIFY(facts("_amp_foreach_non_finite_check_and_unscale_").has(kChecksOverflow));
        QVERIFY(facts("_fused_adagrad_.tensor_lr").has(kMultiTensor));
        QVERIFY(facts("cudnn_batch_norm").statistics.value().training);
        QVERIFY(!facts("_batch_norm_with_update").statistics.value().training);
        QCOMPARE(facts("mine::softmax").tags, 0U);
    }

    void anOpThatTakesOnlyAShapeDoesNotReadItsArgument() {
        for (const OpDef& op : builtinOps().all()) {
            QVERIFY2(!op.schema.name.ends_with("_like") || !op.facts.readsSelf(), op.schema.name.c_str());
        }
    }

    void onlyAWriteThatReadsItsTargetHasAnOutOfPlaceMethod() {
        QVERIFY(outOfPlaceMethod("add_") == "add");
        QVERIFY(outOfPlaceMethod("clip_") == "clip");
        for (const char* method : {"add", "zero_", "fill_", "copy_", "normal_", "bernoulli_", "requires_grad_", "_"}) {
            QVERIFY2(outOfPlaceMethod(method).empty(), method);
        }
    }
};

QTEST_APPLESS_MAIN(TestOpFacts)
#include "tst_op_facts.moc"
