#pragma once

// One function for each file of op definitions.

namespace retrograde {
class Registry;
}

namespace retrograde::ops {

void defineUnaryOps(Registry& registry);
void defineArithmeticOps(Registry& registry);
void defineComparisonOps(Registry& registry);
void defineChoiceOps(Registry& registry);
void defineCompoundOps(Registry& registry);
void defineSpecialOps(Registry& registry);

void defineSumOps(Registry& registry);
void defineStatisticOps(Registry& registry);
void defineOrderOps(Registry& registry);
void defineScanOps(Registry& registry);

void defineViewOps(Registry& registry);
void defineAsStridedOps(Registry& registry);
void defineViewInverseOps(Registry& registry);
void defineReshapingOps(Registry& registry);

void defineCopyOps(Registry& registry);
void defineJoiningOps(Registry& registry);
void defineFactoryOps(Registry& registry);
void defineRandomOps(Registry& registry);
void defineRearrangingOps(Registry& registry);

void defineAdvancedIndexingOps(Registry& registry);
void defineGatherOps(Registry& registry);
void defineSearchOps(Registry& registry);
void defineUniqueOps(Registry& registry);

void defineSolverOps(Registry& registry);
void defineFactorizationOps(Registry& registry);
void defineLinalgComposites(Registry& registry);

void defineComplexOps(Registry& registry);
void defineFourierOps(Registry& registry);
void defineFftComposites(Registry& registry);
/// Amends ops that are already defined.
void addComplexKernels(Registry& registry);

void defineForeachOps(Registry& registry);
void defineFusedOptimizerOps(Registry& registry);
void defineScalerOps(Registry& registry);

/// Facts about ops that the engine lacks.
void describeOpaqueOps(Registry& registry);

/// Comes last, since it copies the schemas of other ops.
void defineAliasOps(Registry& registry);

} // namespace retrograde::ops
