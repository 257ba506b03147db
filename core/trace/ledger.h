#pragma once

// A few numbers for every iteration of a run, and what became of each gradient. A recording brings its ledger along,
// and that covers the iterations whose ops were not kept. For other inputs it is derived from the trace.

#include "core/trace/trace.h"

#include <map>

namespace retrograde {

using LeafId = Id<struct LeafTag>;
using LeafSetId = Id<struct LeafSetTag>;
using OptimizerId = Id<struct OptimizerTag>;
using PatternId = Id<struct PatternTag>;

/// How a module holds a leaf.
enum class Attachment : std::uint8_t {
    Unknown,
    Registered,
    PlainContainer, ///< In a list, a tuple or a dict, where `parameters()` does not look.
    PlainTensor,    ///< As an attribute that is no Parameter.
    ConvertedCopy,  ///< Only through the result of an op on it.
};

/// A leaf that gets gradients, or that an optimizer holds. One that a loop makes again and again is one entry.
struct LedgerLeaf {
    /// As the trace names its tensor. Empty if no variable leads to it.
    std::string name;
    /// The paths of the module that owns it, and of the outermost one.
    std::string module;
    std::string root;
    Shape sizes;
    /// None for a type that the engine lacks.
    std::optional<DType> dtype;
    Attachment attachment = Attachment::Unknown;
    bool isParameter = false;
    /// `deepcopy` made it.
    bool isCopy = false;
    StackId madeAt;
    /// Orders the births of leaves and optimizers. 0 if it was not seen.
    std::int64_t born = 0;
};

struct LedgerOptimizer {
    /// Its class.
    Symbol name;
    /// One of `torch.optim`'s, which write each update straight into the parameter.
    bool isBuiltin = false;
    std::optional<double> epsilon;
    StackId madeAt;
    std::int64_t born = 0;
    /// All that it ever held, in order.
    std::vector<LeafId> holds;
};

/// Each comment gives the act's value, where it has one.
enum class ActKind : std::uint8_t {
    Accumulated, ///< By backward. The loss, without a scaler's factor.
    Assigned,    ///< `.grad = ...`
    Read,        ///< With no leaves, it is the gradient of another tensor.
    Changed,     ///< In place, by the program's own code.
    Unscaled,
    Clipped, ///< The threshold. It lists every leaf that it was given, with a gradient or without.
    Updated, ///< The learning rate. A step is one act for each rate, and lists the leaves that had gradients.
    Skipped, ///< A scaler left the step out.
    Written, ///< The weights changed with no optimizer. It follows the last read of their gradients, if there is one.
    Cleared,
    Renewed, ///< A new tensor has taken the entry over.
};

struct Act {
    ActKind kind = ActKind::Read;
    StackId stack;
    LeafSetId leaves;
    /// The one that steps, or whose `zero_grad()` it is.
    OptimizerId optimizer;
    /// It happens inside a backward call or inside a step, as in a hook or a closure.
    bool isNested = false;

    auto operator<=>(const Act&) const = default;
};

/// One leaf in one iteration. A negative number was not measured.
struct Measure {
    static constexpr float kNone = -1;

    /// As backward leaves it, with a scaler's factor. Of several calls, the last before the leaf's update.
    float gradNorm = kNone;
    /// Before the update.
    float weightNorm = kNone;
    /// The norm of the update. This and the two shares may be estimated from a sample of the elements.
    float change = kNone;
    /// The shares of the gradient's elements that are zero, and of the weight's that the update changed.
    float zeros = kNone;
    float moved = kNone;
    /// Among the gradient's elements.
    std::uint32_t nonFinite = 0;

    /// A NaN was measured.
    static bool has(float number) { return !(number < 0); }
    /// Keeps a finite number finite, and one that is not zero above zero.
    static float narrowed(double number);
    /// None also for a weight that is zero.
    std::optional<double> updateRatio() const;
};

struct LedgerRow {
    std::int64_t number = 0;
    /// A row outside any loop has the number of the row before it, or 0.
    bool isInLoop = true;
    PatternId pattern;
    /// One for each act of the pattern.
    std::vector<std::optional<double>> values;
    LeafSetId measured;
    /// One for each of those leaves.
    std::vector<Measure> measures;
    /// A scaler's factor.
    std::optional<double> scale;
    /// The graphs of earlier backward calls that are still alive at this one.
    std::optional<std::int64_t> liveGraphs;
    /// What the graph holds for backward, without parameters. Measured now and then.
    std::optional<std::int64_t> savedBytes;
    /// Acts are missing just before this row.
    bool followsGap = false;
};

struct Ledger {
    Table<LeafId, LedgerLeaf> leaves;
    Table<OptimizerId, LedgerOptimizer> optimizers;
    /// Each in order, and without repeats.
    Table<LeafSetId, std::vector<LeafId>> sets;
    /// The acts of an iteration, in order. Nearly all rows share a few.
    Table<PatternId, std::vector<Act>> patterns;
    /// In order.
    std::vector<LedgerRow> rows;
    /// For an iteration whose ops were kept, how many dropped ones it stands for.
    std::map<std::int64_t, std::int64_t> repeats;
    /// It comes from the trace, which shows no modules, clips or scalers, and no place where an optimizer is built.
    bool isDerived = false;

    const std::vector<Act>& actsOf(const LedgerRow& row) const { return patterns[row.pattern]; }
    /// Null if there is none.
    const LedgerRow* rowOf(std::int64_t iteration) const;
    const Measure* measureOf(const LedgerRow& row, LeafId leaf) const;
    /// That of the last backward call.
    std::optional<double> lossOf(const LedgerRow& row) const;
    /// The norm of the gradients of these leaves, as one vector and without a scaler's factor. None if none has one.
    std::optional<double> gradNormOf(const LedgerRow& row, std::span<const LeafId> some) const;
    /// None if no leaf has that name.
    LeafId leafNamed(std::string_view name) const;
};

/// The trace's own, or else one that is derived from it, in a pass over the run. Never null.
std::shared_ptr<const Ledger> ledgerOf(const Trace& trace);

struct NonFiniteIteration {
    enum class What : std::uint8_t { Loss, Gradient, Weight };

    std::int64_t iteration = 0;
    const LedgerRow* row = nullptr;
    /// The first of the three that applies. A weight counts in the iteration whose update spoiled it.
    What what = What::Loss;
    /// The leaves whose gradients are not finite, or for What::Weight whose weights are not.
    std::vector<LeafId> leaves;
    /// The backward call, or the update.
    StackId stack;
    /// No update used it: a scaler skipped the step, or the program did. The weights stay finite.
    bool isHandled = false;
    bool isScaled = false;
};

/// In order. It ends with the iteration that spoils a weight, since those after it only inherit the damage.
std::vector<NonFiniteIteration> nonFiniteIterations(const Ledger& ledger);

} // namespace retrograde
