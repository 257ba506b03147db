#pragma once

// The evidence for breaks in a gradient's life. It comes from the ledger, which also covers iterations whose ops
// were not kept, so it names lines and parameters and not ops. Any stack may be none.

#include "core/analysis/findings/kinds.h"

namespace retrograde::evidence {

struct UnsteppedParameter {
    static constexpr FindingKind kKind = FindingKind::UnsteppedParameter;
    enum class Reason : std::uint8_t {
        IdleOptimizer,      ///< Its optimizer never steps.
        MadeAfterOptimizer, ///< It was added, replaced or copied after the optimizer was built.
        OtherModel,         ///< The optimizer holds the like parameters of a model that is not used.
        MadeInForward,      ///< Each forward pass makes it anew.
        PlainContainer,     ///< Its module keeps it in a list, a tuple or a dict.
        PlainTensor,        ///< It is an attribute of a module, and no Parameter.
        ConvertedCopy,      ///< The module holds the result of an op on it, such as `.to()`.
        LeftOut,            ///< Nothing says that it was meant to train.
    };
    Reason reason = Reason::LeftOut;
    std::vector<std::string> parameters;
    StackId madeAt;
    /// Where the optimizer that should update it was built.
    StackId optimizerAt;
    StackId backwardAt;
};

struct DiscardedGradient {
    static constexpr FindingKind kKind = FindingKind::DiscardedGradient;
    std::vector<std::string> parameters;
    StackId backwardAt;
    StackId clearedAt;
    StackId stepAt;
    /// The clearing stands between backward and the step, which is left with nothing.
    bool starvesStep = false;
    /// Another line clears them after each step, so this one can simply go.
    bool isClearedAfterStep = false;
};

struct StaleGradient {
    static constexpr FindingKind kKind = FindingKind::StaleGradient;
    std::vector<std::string> parameters;
    StackId backwardAt;
    StackId updateAt;
    /// False for an update by hand.
    bool byOptimizer = false;
    /// A clearing of other gradients, which leaves these out.
    StackId otherClearingAt;
};

struct MissingBackward {
    static constexpr FindingKind kKind = FindingKind::MissingBackward;
    StackId stepAt;
    /// The last single number before the step that depends on the optimizer's parameters.
    TensorId loss;
};

struct MisplacedClip {
    static constexpr FindingKind kKind = FindingKind::MisplacedClip;
    enum class Flaw : std::uint8_t { BeforeBackward, AfterUpdate, BeforeUnscaling };
    Flaw flaw = Flaw::BeforeBackward;
    StackId clipAt;
    StackId backwardAt;
    StackId stepAt;
    double threshold = 0;
};

struct LostUpdate {
    static constexpr FindingKind kKind = FindingKind::LostUpdate;
    std::vector<std::string> parameters;
    DType dtype = DType::Float32;
    StackId stepAt;
    /// Where the parameters got that type.
    StackId castAt;
};

struct Divergence {
    static constexpr FindingKind kKind = FindingKind::Divergence;
    StackId stepAt;
    StackId optimizerAt;
    std::optional<double> learningRate;
    /// The iteration of the first non-finite number, if the run got that far.
    std::optional<std::int64_t> overflowsIn;
};

struct NonFiniteUpdate {
    static constexpr FindingKind kKind = FindingKind::NonFiniteUpdate;
    std::vector<std::string> parameters;
    std::optional<DType> dtype;
    StackId stepAt;
    StackId optimizerAt;
    /// The optimizer's `eps`, if the parameters' type rounds it to zero.
    std::optional<double> lostEpsilon;
};

} // namespace retrograde::evidence
