#include "core/ops/ops.h"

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
    defineNnOps(registry);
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

} // namespace retrograde
