#include "core/analysis/training/checks.h"

#include <algorithm>
#include <cmath>

namespace retrograde::training {
namespace {

constexpr std::int64_t kLeastUpdates = 3;
/// Of the elements that have a gradient.
constexpr double kLeastMoved = 0.01;
/// A gradient this far below the others is rounding noise, as for a bias whose terms cancel.
constexpr double kNoise = 0.05;

/// Sums over the updates of one leaf that had a gradient and a learning rate.
struct Tally {
    Moment first;
    std::int64_t updates = 0;
    double moved = 0;
    double withGradient = 0;
    double gradientSize = 0;
    double weightSize = 0;
    double largestRate = 0;
    /// The last rate is above all the others.
    bool isWarmingUp = false;
};

Table<LeafId, Tally> tallyUpdates(const Run& run) {
    Table<LeafId, Tally> tallies;
    tallies.resize(run.ledger.leaves.size());
    for (const LedgerRow& row : run.ledger.rows) {
        const std::vector<Act>& acts = run.ledger.actsOf(row);
        for (std::size_t i = 0; i < acts.size(); ++i) {
            const bool isStep = acts[i].kind == ActKind::Updated && row.values[i] != 0.0;
            if (!isStep && acts[i].kind != ActKind::Written) {
                continue;
            }
            for (const LeafId leaf : run.ledger.sets[acts[i].leaves]) {
                const Measure* measure = run.ledger.measureOf(row, leaf);
                const double norm = run.ledger.gradNormOf(row, {&leaf, 1}).value_or(0);
                const bool isUpdate = isStep || run.lives.leaves[leaf].updatesByHand > 0;
                if (!isUpdate || !(norm > 0) || !std::isfinite(norm) || !Measure::has(measure->moved)) {
                    continue;
                }
                const double root =
                    std::sqrt(static_cast<double>(std::max<std::int64_t>(numel(run.ledger.leaves[leaf].sizes), 1)));
                Tally& tally = tallies[leaf];
                tally.first = tally.updates++ == 0 ? Moment{&row, &acts[i]} : tally.first;
                tally.moved += measure->moved;
                tally.withGradient += 1 - std::max(measure->zeros, 0.0F);
                tally.gradientSize += norm / root;
                tally.weightSize = measure->weightNorm / root;
                tally.isWarmingUp = row.values[i].value_or(0) > tally.largestRate;
                tally.largestRate = std::max(tally.largestRate, row.values[i].value_or(0));
            }
        }
    }
    return tallies;
}

bool isNarrow(std::optional<DType> dtype) {
    return dtype == DType::Half || dtype == DType::BFloat16;
}

/// The distance between neighbouring numbers of a type, at a size.
double spacingAt(double size, DType dtype) {
    const std::map<DType, int> fractionBits{{DType::BFloat16, 7}, {DType::Half, 10}, {DType::Float64, 52}};
    const int bits = fractionBits.contains(dtype) ? fractionBits.at(dtype) : 23;
    return std::exp2(std::floor(std::log2(size * 1.001)) - bits);
}

/// `Module.to` gives each parameter new data.
StackId castOf(const Trace& trace, TensorId parameter) {
    StackId cast;
    for (const ActionRecord& action : trace.actions) {
        if (parameter && action.opcode == Opcode::SetData &&
            trace.tensorsOf(trace.actions.idOf(action)).front() == parameter) {
            const bool converts = trace.layouts[trace.placementAt(parameter, action.event).layout].dtype !=
                                  trace.layoutOf(trace.tensorsOf(trace.actions.idOf(action))[1]).dtype;
            cast = converts ? action.stack : cast;
        }
    }
    return cast;
}

Finding explain(const Run& run, const Table<LeafId, Tally>& tallies, std::vector<LeafId> lost) {
    std::ranges::stable_sort(lost, {}, [&](LeafId leaf) { return tallies[leaf].moved; });
    const Tally& worst = tallies[lost.front()];
    const LedgerLeaf& leaf = run.ledger.leaves[lost.front()];
    const DType dtype = leaf.dtype.value_or(DType::Float32);
    const OptimizerId optimizer = worst.first.act->optimizer;
    const Message name = run.describe(std::span(lost).first(1));
    const std::string updates = counted(static_cast<std::size_t>(worst.updates), "update");

    LedgerStory story(run);
    story.concerns(lost);
    const StackId cast = castOf(run.trace, story.finding.tensor);
    story.say("the updates of {} are too small for {}, and round away", run.describe(lost), dtypeName(dtype));
    story.tell(Role::Context, compose("the parameters become {} here", dtypeName(dtype)), cast);
    story.tell(Role::Cause, compose("{} leaves {} as it was", run.describe(optimizer), name), worst.first);
    if (worst.moved == 0) {
        story.note("0 of the {} of {} moved in {}", counted(static_cast<std::size_t>(numel(leaf.sizes)), "element"),
                   name, updates);
    } else {
        story.note("in {}, on average {:.2g}% of the elements of {} moved", updates,
                   100 * worst.moved / static_cast<double>(worst.updates), name);
    }
    if (worst.weightSize > 0 && std::isfinite(worst.weightSize)) {
        const Message rate =
            worst.largestRate > 0 ? compose("; the learning rate is at most {:g}", worst.largestRate) : Message();
        story.note("its elements are about {:.2g} in size, where {} numbers lie {:.2g} apart{}", worst.weightSize,
                   dtypeName(dtype), spacingAt(worst.weightSize, dtype), rate);
    }
    // Another optimizer may carry the rounding error forward, so that it lands in the end.
    const bool writesDirectly = !optimizer || run.ledger.optimizers[optimizer].isBuiltin;
    const bool isCertain = writesDirectly && !worst.isWarmingUp;
    if (worst.isWarmingUp) {
        story.note("the learning rate is still rising at the end, so later updates may land");
    }
    return story.finishAs(isCertain ? Severity::Warning : Severity::Note,
                          evidence::LostUpdate{run.names(lost), dtype, worst.first.stack(), cast});
}

} // namespace

std::vector<Finding> findLostUpdates(const Run& run) {
    const Table<LeafId, Tally> tallies = tallyUpdates(run);
    std::map<LineKey, std::vector<LeafId>> byLine;
    for (const Tally& tally : tallies) {
        if (tally.updates >= kLeastUpdates) {
            byLine[lineKey(run.trace, tally.first.stack())].push_back(tallies.idOf(tally));
        }
    }
    const auto sizeOf = [&](LeafId leaf) {
        return tallies[leaf].gradientSize / static_cast<double>(tallies[leaf].updates);
    };
    std::vector<Finding> findings;
    for (auto& [line, leaves] : byLine) {
        std::vector<LeafId> bySize = leaves;
        std::ranges::sort(bySize, {}, sizeOf);
        const double noise = kNoise * sizeOf(bySize[bySize.size() / 2]);
        const bool noneMoves = std::ranges::all_of(leaves, [&](LeafId leaf) { return tallies[leaf].moved == 0; });
        std::erase_if(leaves, [&](LeafId leaf) {
            const bool hardlyMoves = tallies[leaf].moved < kLeastMoved * tallies[leaf].withGradient;
            return !noneMoves && !(isNarrow(run.ledger.leaves[leaf].dtype) && hardlyMoves && sizeOf(leaf) > noise);
        });
        if (!leaves.empty()) {
            findings.push_back(explain(run, tallies, leaves));
        }
    }
    return findings;
}

} // namespace retrograde::training
