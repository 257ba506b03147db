#include "core/ops/nn/nn_ops.h"

namespace retrograde {

void defineNnOps(Registry& registry) {
    nn::defineMatrixProducts(registry);
    nn::defineContractions(registry);
    nn::defineConvolutions(registry);
    nn::definePooling(registry);
    nn::defineUpsampling(registry);
    nn::defineSampling(registry);
    nn::defineRareLayers(registry);
    nn::defineEmbeddingBag(registry);
    nn::defineCtcLoss(registry);
    nn::definePadding(registry);
    nn::defineActivations(registry);
    nn::defineGates(registry);
    nn::defineSoftmax(registry);
    nn::defineBatchNorm(registry);
    nn::defineLayerNorms(registry);
    nn::defineEmbedding(registry);
    nn::defineDropout(registry);
    nn::defineElementwiseLosses(registry);
    nn::defineClassLosses(registry);
    nn::defineAllPairs(registry);
    nn::defineDistances(registry);
    nn::defineAttention(registry);
    nn::defineRecurrent(registry);
}

} // namespace retrograde
