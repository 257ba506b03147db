#pragma once

#include "core/analysis/findings/finding.h"
#include "core/analysis/inspection/op_summary.h"
#include "core/trace/trace.h"
#include "views/graph/scene.h"

namespace retrograde::graph {

enum class Side : std::uint8_t { Forward, Backward };

/// What can become a box on the forward side, a box on the backward side, or one on each: an op and its node.
struct Unit {
    enum class Kind : std::uint8_t { None, Op, Function, Input, Action, Failure };

    /// The forward side.
    Kind kind = Kind::None;
    std::uint32_t id = 0;
    /// The backward side: one of the two, or neither.
    NodeId node;
    CallId call;

    StackId stack;
    EventId time;
    /// The running node inside which it happened.
    RunId run;
    /// The call of the compiled region whose forward it is part of, or which it is.
    FunctionId region;
    OpFamily family = OpFamily::Other;
    /// It is one of the many ops that a library's optimizer or clip makes.
    bool isLibraryUpdate = false;
    /// Leaves and constants are drawn where they are first used, not where they were made.
    bool floats = false;
    /// An op of a compiled region's backward graph.
    bool isCompiledBackward = false;
    int scope = 0;

    bool has(Side side) const { return side == Side::Forward ? kind != Kind::None : node || call; }
};

/// One side of a unit.
struct Place {
    int unit = -1;
    Side side = Side::Backward;

    explicit operator bool() const { return unit >= 0; }
    bool operator==(const Place&) const = default;
};

/// It points as its arrow does: data from maker to user, gradients from user to maker.
struct Link {
    int from = 0;
    int to = 0;
    EdgeKind kind = EdgeKind::Gradient;

    bool isBackward() const { return kind == EdgeKind::Gradient || kind == EdgeKind::Nested; }
    Place source() const { return {from, isBackward() ? Side::Backward : Side::Forward}; }
    Place target() const { return {to, isBackward() || kind == EdgeKind::Saved ? Side::Backward : Side::Forward}; }
    int maker() const { return isBackward() ? to : from; }
    int user() const { return isBackward() ? from : to; }
};

/// Units that collapse together.
struct Scope {
    enum class Kind : std::uint8_t {
        Root,
        Module,
        Iteration, ///< Of the training loop, where a story reaches into several.
        Round,     ///< Of any other loop.
        Phase,     ///< An update or an evaluation.
        Range,
        Region, ///< The forward graph of a compiled region.
        Nested,
        Derivative,
        Leaves,
    };

    Kind kind = Kind::Root;
    int parent = -1;
    std::string title;
    /// Its units are order[first, end).
    int first = 0;
    int end = 0;
};

/// One iteration as a graph with both of its sides, in the order of the picture. Other iterations are in it if its
/// backward or the finding's story reaches into them. It does not depend on what is collapsed or on the step, so it
/// is made once and then shared as const.
struct Outline {
    /// By default the iteration is the finding's, or else that of the last backward call. A finding that has no part
    /// in the iteration is left out. The trace must outlive the outline. Linear in the size of the run.
    Outline(const Trace& trace, const Finding* finding, IterationId iteration = {});

    /// Whether all that happens at a time is in the outline.
    bool covers(EventId event) const;

    const Trace& trace;
    std::optional<Finding> finding;
    IterationId iteration;
    /// That one and those of the story, in order.
    std::vector<IterationId> iterations;

    std::vector<Unit> units;
    std::vector<Link> links;
    std::vector<int> order;
    /// The root is first, and the rest follow in the order of the picture, each before the scopes inside it.
    std::vector<Scope> scopes;
    /// Where each step of the finding's story happens, if anywhere.
    std::vector<Place> story;
    /// Where the finding arises.
    Place focus;

    Place placeOf(NodeId node) const;
    Place placeOf(OpId op) const;
    Place placeOf(CallId call) const;
    /// Where the tensor was made.
    Place placeOf(TensorId tensor) const;
    Place placeOf(StepId step) const;
    /// The tensor that a side of a unit stands for, if any.
    TensorId tensorAt(Place place) const;
    /// The step that shows a side of a unit at work. For a node that ran several times, the run nearest to `near`.
    StepId stepAt(Place place, StepId near) const;

    // -1 where there is none.
    std::vector<int> unitOfNode;
    std::vector<int> unitOfOp;
    std::vector<int> unitOfFunction;
    std::vector<int> unitOfCall;
    std::vector<int> unitOfTensor;
    /// The actions and failures that have a unit because the story names them.
    std::vector<std::pair<StepId, int>> unitOfStep;
};

/// Those of the outline that is made by default, in order.
std::vector<IterationId> iterationsToDraw(const Trace& trace, const Finding* finding);

/// An entry of one of the outline's `unitOf` tables, or -1 for an id that is none.
inline int lookUp(const std::vector<int>& table, std::uint32_t index) {
    return index < table.size() ? table[index] : -1;
}

/// Fills in the units, their links and tables, `story` and `focus`.
void findUnits(Outline& outline);

/// Finds the modules, loop iterations and nested calls, and fills in `order`, `scopes` and each unit's scope.
void findScopes(Outline& outline);

} // namespace retrograde::graph
