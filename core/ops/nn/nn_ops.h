#pragma once

namespace retrograde {

class Registry;

/// Matrix products and the layers and losses of torch.nn.functional.
void defineNnOps(Registry& registry);

namespace nn {

void defineMatrixProducts(Registry& registry);
void defineContractions(Registry& registry);
void defineConvolutions(Registry& registry);
void definePooling(Registry& registry);
void defineUpsampling(Registry& registry);
void defineSampling(Registry& registry);
void defineRareLayers(Registry& registry);
void defineEmbeddingBag(Registry& registry);
void defineCtcLoss(Registry& registry);
void definePadding(Registry& registry);
void defineActivations(Registry& registry);
void defineGates(Registry& registry);
void defineSoftmax(Registry& registry);
void defineBatchNorm(Registry& registry);
void defineLayerNorms(Registry& registry);
void defineEmbedding(Registry& registry);
void defineDropout(Registry& registry);
void defineElementwiseLosses(Registry& registry);
void defineClassLosses(Registry& registry);
void defineAllPairs(Registry& registry);
void defineDistances(Registry& registry);
void defineAttention(Registry& registry);
void defineRecurrent(Registry& registry);

} // namespace nn
} // namespace retrograde
