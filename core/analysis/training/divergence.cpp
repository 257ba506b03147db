#include "core/analysis/training/checks.h"

#include <algorithm>
#include <cmath>

namespace retrograde::training {
namespace {

/// An iteration with an update, and finite numbers.
struct Point {
    Moment update;
    double gradient = 0;
    double weights = 0;
    std::optional<double> loss;
};

double weightNormOf(const Run& run, const LedgerRow& row, const std::vector<LeafId>& leaves) {
    double squares = 0;
    for (const LeafId leaf : leaves) {
        if (const Measure* measure = run.ledger.measureOf(row, leaf); measure && Measure::has(measure->weightNorm)) {
            squares += std::pow(static_cast<double>(measure->weightNorm), 2);
        }
    }
    return std::sqrt(squares);
}

std::vector<Point> pointsUpTo(const Run& run, const LedgerRow* last, const std::vector<LeafId>& trained) {
    std::vector<Point> points;
    for (const UpdateFate& update : run.lives.updates) {
        const LedgerRow& row = *update.at.row;
        if (&row > last || update.at.act->kind == ActKind::Skipped ||
            (!points.empty() && points.back().update.row == &row)) {
            continue;
        }
        const double gradient = run.ledger.gradNormOf(row, trained).value_or(0);
        const std::optional<double> loss = run.ledger.lossOf(row);
        if (gradient > 0 && std::isfinite(gradient)) {
            points.push_back({update.at, gradient, weightNormOf(run, row, trained),
                              std::isfinite(loss.value_or(0)) ? loss : std::nullopt});
        }
    }
    return points;
}

/// The last rise of the gradient, from where it leaves its floor. It may dip on the way.
std::span<const Point> lastRise(std::span<const Point> points) {
    std::size_t lowest = points.size() - 1;
    for (std::size_t i = lowest; i-- > 0 && lowest - i <= 4 + (points.size() - lowest) / 2;) {
        lowest = points[i].gradient < points[lowest].gradient ? i : lowest;
    }
    std::size_t start = lowest;
    for (std::size_t i = lowest; i < points.size(); ++i) {
        start = points[i].gradient <= 2 * points[lowest].gradient ? i : start;
    }
    return points.subspan(start);
}

/// A gradient also soars near a pole, or for one bad batch. But then the weights and the loss do not follow, or it
/// does so in one jump.
bool isDivergence(std::span<const Point> rise, double leastGrowth) {
    const Point& first = rise.front();
    const Point& last = rise.back();
    double largestJump = 1;
    double largestLoss = 0;
    for (std::size_t i = 1; i < rise.size(); ++i) {
        largestJump = std::max(largestJump, rise[i].gradient / rise[i - 1].gradient);
        largestLoss = std::max(largestLoss, std::abs(rise[i].loss.value_or(0)));
    }
    const double growth = last.gradient / first.gradient;
    const bool isSteady = growth / largestJump >= 5;
    const bool lossFollows = !first.loss || largestLoss >= 10 * std::abs(*first.loss);
    return growth >= leastGrowth && isSteady && lossFollows && last.weights >= 1.5 * first.weights;
}

/// "0.5, 12, 3e+05", at no more than six points.
Message courseOf(std::span<const Point> rise) {
    const std::size_t shown = std::min<std::size_t>(rise.size(), 6);
    Message course;
    for (std::size_t i = 0; i < shown; ++i) {
        course += compose("{}{:.2g}", i == 0 ? "" : ", ", rise[i * (rise.size() - 1) / (shown - 1)].gradient);
    }
    return course;
}

/// The update in the last row of the rise whose gradients are the largest.
Moment leadingUpdate(const Run& run, std::span<const Point> rise) {
    Moment leading = rise.back().update;
    const auto normOf = [&](const Moment& update) {
        return run.ledger.gradNormOf(*update.row, run.ledger.sets[update.act->leaves]);
    };
    for (const UpdateFate& update : run.lives.updates) {
        leading = update.at.row == leading.row && normOf(update.at) > normOf(leading) ? update.at : leading;
    }
    leading.row = rise.front().update.row;
    return leading;
}

Finding explain(const Run& run, std::span<const Point> rise, const NonFiniteIteration* overflow) {
    const Point& first = rise.front();
    const Point& last = rise.back();
    const Moment update = leadingUpdate(run, rise);
    const OptimizerId optimizer = update.act->optimizer;
    std::vector<LeafId> leaves = run.ledger.sets[update.act->leaves];
    std::ranges::stable_sort(leaves, std::greater(),
                             [&](LeafId leaf) { return run.ledger.gradNormOf(*last.update.row, {&leaf, 1}); });

    LedgerStory story(run);
    story.concerns(leaves);
    story.say("training diverges: from iteration {} on the gradient's norm grows from {:.2g} to {:.2g}{}",
              first.update.row->number, first.gradient, last.gradient,
              overflow ? compose(", and iteration {} overflows", overflow->iteration) : Message());
    const Message rate =
        update.value ? compose("a learning rate of {:g}", *update.value) : Message("this learning rate");
    story.tell(Role::Context, "the learning rate is set here", run.madeAt(optimizer));
    story.tell(Role::Cause, compose("at {}, each update makes the next gradient larger", rate), update);
    if (overflow) {
        const Act act{.stack = overflow->stack};
        story.tell(Role::Failed, compose("in iteration {} the numbers are no longer finite", overflow->iteration),
                   Moment{overflow->row, &act});
    }
    story.note("over iterations {} to {} the norm goes {}. The largest gradients are those of {}",
               first.update.row->number, last.update.row->number, courseOf(rise),
               run.describe(std::span(leaves).first(std::min<std::size_t>(leaves.size(), 2))));
    const auto lastLoss =
        std::find_if(rise.rbegin(), rise.rend(), [](const Point& point) { return point.loss.has_value(); });
    if (first.loss) {
        story.note("the loss goes from {:.3g} to {:.3g}{}", *first.loss, lastLoss->loss.value_or(0),
                   lastLoss->loss < 0.0 ? ". It has no lower bound, so check its sign" : "");
    }
    return story.finish(evidence::Divergence{update.stack(), run.madeAt(optimizer), update.value,
                                             overflow ? std::optional(overflow->iteration) : std::nullopt});
}

} // namespace

std::vector<Finding> findDivergence(const Run& run) {
    if (run.lives.updates.empty()) {
        return {};
    }
    const std::vector<NonFiniteIteration> spoiled = nonFiniteIterations(run.ledger);
    const auto found = std::ranges::find(spoiled, false, &NonFiniteIteration::isHandled);
    const NonFiniteIteration* overflow = found == spoiled.end() ? nullptr : &*found;
    std::vector<LeafId> trained;
    bool isHalf = false;
    for (const LeafLife& life : run.lives.leaves) {
        if (life.isTrained()) {
            trained.push_back(run.lives.leaves.idOf(life));
            isHalf = isHalf || run.ledger.leaves[trained.back()].dtype == DType::Half;
        }
    }
    const std::vector<Point> points = pointsUpTo(run, overflow ? overflow->row : &run.ledger.rows.back(), trained);
    if (points.empty()) {
        return {};
    }
    const std::span<const Point> rise = lastRise(points);
    // In float16 the ceiling is near. A run that ends short of any must have gone far enough to leave no doubt.
    const double toOverflow = isHalf ? 30 : 1e3;
    if (!isDivergence(rise, overflow ? toOverflow : 1e6)) {
        return {};
    }
    return {explain(run, rise, overflow)};
}

} // namespace retrograde::training
