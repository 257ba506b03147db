#include "core/ops/ops.h"

#include "core/ops/devices/device_ops.h"
#include "core/ops/families.h"
#include "core/ops/nn/nn_ops.h"

namespace retrograde {
namespace {

void defineAll(Registry& registry) {
    ops::defineUnaryOps(registry);
    ops::defineArithmeticOps(registry);
    ops::defineComparisonOps(registry);
    ops::defineChoiceOps(registry);
    ops::defineCompoundOps(registry);
    ops::defineSumOps(registry);
    ops::defineStatisticOps(registry);
    ops::defineOrderOps(registry);
    ops::defineScanOps(registry);
    ops::defineViewOps(registry);
    ops::defineAsStridedOps(registry);
    ops::defineViewInverseOps(registry);
    ops::defineReshapingOps(registry);
    ops::defineCopyOps(registry);
    ops::defineJoiningOps(registry);
    ops::defineFactoryOps(registry);
    ops::defineRandomOps(registry);
    ops::defineAdvancedIndexingOps(registry);
    ops::defineGatherOps(registry);
    ops::defineSearchOps(registry);
    ops::defineForeachOps(registry);
    ops::defineFusedOptimizerOps(registry);
    ops::defineScalerOps(registry);
    ops::defineSpecialOps(registry);
    ops::defineRearrangingOps(registry);
    ops::defineUniqueOps(registry);
    ops::defineSolverOps(registry);
    ops::defineFactorizationOps(registry);
    ops::defineComplexOps(registry);
    ops::defineFourierOps(registry);
    ops::defineFftComposites(registry);
    ops::defineLinalgComposites(registry);
    defineNnOps(registry);
    ops::addComplexKernels(registry);
    devices::defineAttention(registry);
    devices::defineRecurrent(registry);
    devices::defineRmsNorm(registry);
    ops::describeOpaqueOps(registry);
    ops::defineAliasOps(registry);
}

} // namespace

const Registry& builtinOps() {
    static const Registry registry = [] {
        Registry all;
        defineAll(all);
        return all;
    }();
    return registry;
}

const OpFacts& factsOf(Symbol op) {
    return builtinOps().factsOf(op.str());
}

std::string_view outOfPlaceMethod(std::string_view method) {
    if (!method.ends_with('_') || builtinOps().factsOf(method).has(kOverwritesSelf)) {
        return {};
    }
    method.remove_suffix(1);
    return builtinOps().overloadsOf(method).empty() ? std::string_view() : method;
}

} // namespace retrograde
