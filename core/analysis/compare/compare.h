#pragma once

// A numeric check of a model before and after a rewrite. Everything comes in pairs: [0] is run A, [1] is run B.

#include "core/analysis/compare/difference.h"
#include "core/analysis/findings/message.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

#include <array>
#include <optional>
#include <string>
#include <vector>

namespace retrograde {

struct ComparedTensor {
    enum class Role : std::uint8_t {
        Output,       ///< The root of a backward call, a variable that no op goes on to use, or a trained value.
        Gradient,     ///< Of a parameter or another leaf.
        Intermediate, ///< Another variable that both runs have. A rewrite may change it, so it decides nothing.
    };

    /// "loss", "w.grad"
    std::string name;
    Role role = Role::Output;
    /// None in a run that lacks it. For a gradient, the leaf.
    std::array<TensorId, 2> tensors;
    /// What was compared.
    std::array<Array, 2> values;
    Difference difference;
};

/// One run's side of the place where the runs part. Any of the ids may be none.
struct PartingPoint {
    OpId op;
    NodeId node;
    TensorId tensor;
    StackId stack;
    StepId step;
};

struct Parting {
    /// The values of forward agree, and the gradients part at a node.
    bool inBackward = false;
    std::array<PartingPoint, 2> points;
    /// One sentence.
    Message message;
};

struct Comparison {
    /// Both runs end alike, and every output and gradient agrees.
    bool same = true;
    /// One sentence.
    Message verdict;
    /// Outputs, then gradients, then intermediates.
    std::vector<ComparedTensor> tensors;
    /// The first op after which the values never agree again. A rewrite that rejoins is passed over.
    std::optional<Parting> parting;
    /// By OpId of each run: the op of the other run that gives the same values, or none.
    std::array<std::vector<OpId>, 2> counterparts;
    /// What could not be compared, as whole sentences.
    std::vector<Message> remarks;

    /// Whether any output or gradient had values on both sides.
    bool comparedValues() const;
};

/// Near linear in the size of the two runs. Throws Cancelled if `progress` says so.
Comparison compareRuns(const Trace& a, const Trace& b, const Tolerance& tolerance = {},
                       const Progress* progress = nullptr);

/// "output", "gradient" or "intermediate".
std::string_view roleName(ComparedTensor::Role role);

} // namespace retrograde
