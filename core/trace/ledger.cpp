#include "core/trace/ledger.h"

#include "core/trace/derived_ledger.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace retrograde {
namespace {

constexpr std::size_t kLongestAccumulation = 1024;

bool isSpoiled(float number) {
    return !std::isfinite(number);
}

bool overlap(const std::vector<LeafId>& a, const std::vector<LeafId>& b) {
    return std::ranges::any_of(a, [&](LeafId leaf) { return std::ranges::binary_search(b, leaf); });
}

template <class Test>
std::vector<LeafId> leavesWhere(const Ledger& ledger, const LedgerRow& row, Test test) {
    std::vector<LeafId> found;
    for (std::size_t i = 0; i < row.measures.size(); ++i) {
        if (test(row.measures[i])) {
            found.push_back(ledger.sets[row.measured][i]);
        }
    }
    return found;
}

/// The last act of a row that is of one of two kinds and names one of some leaves. Null if there is none.
const Act* lastActOn(const Ledger& ledger, const LedgerRow& row, const std::vector<LeafId>& leaves, ActKind kind,
                     ActKind otherKind) {
    const Act* found = nullptr;
    for (const Act& act : ledger.actsOf(row)) {
        if ((act.kind == kind || act.kind == otherKind) && overlap(leaves, ledger.sets[act.leaves])) {
            found = &act;
        }
    }
    return found;
}

/// The first backward call of a row whose loss is not finite. Null if there is none.
const Act* spoiledLoss(const Ledger& ledger, const LedgerRow& row) {
    const std::vector<Act>& acts = ledger.actsOf(row);
    for (std::size_t i = 0; i < acts.size(); ++i) {
        if (acts[i].kind == ActKind::Accumulated && !std::isfinite(row.values[i].value_or(0))) {
            return &acts[i];
        }
    }
    return nullptr;
}

/// Whether an update takes in what a backward call of this row gave, before that is cleared.
bool isUsed(const Ledger& ledger, std::size_t row, const Act& backward, const std::vector<LeafId>& leaves) {
    bool isAfter = false;
    for (const std::size_t end = std::min(ledger.rows.size(), row + kLongestAccumulation); row < end; ++row) {
        for (const Act& act : ledger.actsOf(ledger.rows[row])) {
            if (isAfter && overlap(leaves, ledger.sets[act.leaves])) {
                if (act.kind == ActKind::Updated || act.kind == ActKind::Written) {
                    return true;
                }
                if (act.kind == ActKind::Cleared || act.kind == ActKind::Skipped) {
                    return false;
                }
            }
            isAfter = isAfter || &act == &backward;
        }
    }
    // With no update to come, the gradient is the result.
    return true;
}

} // namespace

float Measure::narrowed(double number) {
    if (!std::isfinite(number) || number <= 0) {
        return number < 0 ? kNone : static_cast<float>(number);
    }
    return static_cast<float>(std::clamp<double>(number, FLT_TRUE_MIN, FLT_MAX));
}

std::optional<double> Measure::updateRatio() const {
    if (!has(change) || !has(weightNorm) || weightNorm == 0) {
        return std::nullopt;
    }
    return static_cast<double>(change) / weightNorm;
}

const LedgerRow* Ledger::rowOf(std::int64_t iteration) const {
    const auto same = std::ranges::equal_range(rows, iteration, {}, &LedgerRow::number);
    if (same.empty()) {
        return nullptr;
    }
    const auto inLoop = std::ranges::find_if(same, &LedgerRow::isInLoop);
    return inLoop != same.end() ? &*inLoop : &same.back();
}

const Measure* Ledger::measureOf(const LedgerRow& row, LeafId leaf) const {
    const std::vector<LeafId>& measured = sets[row.measured];
    const auto found = std::ranges::lower_bound(measured, leaf);
    if (found == measured.end() || *found != leaf) {
        return nullptr;
    }
    return &row.measures[static_cast<std::size_t>(found - measured.begin())];
}

std::optional<double> Ledger::lossOf(const LedgerRow& row) const {
    std::optional<double> loss;
    const std::vector<Act>& acts = actsOf(row);
    for (std::size_t i = 0; i < acts.size(); ++i) {
        if (acts[i].kind == ActKind::Accumulated && row.values[i]) {
            loss = row.values[i];
        }
    }
    return loss;
}

std::optional<double> Ledger::gradNormOf(const LedgerRow& row, std::span<const LeafId> some) const {
    std::optional<double> squares;
    for (const LeafId leaf : some) {
        if (const Measure* measure = measureOf(row, leaf); measure && Measure::has(measure->gradNorm)) {
            const double norm = measure->gradNorm;
            squares = squares.value_or(0) + norm * norm;
        }
    }
    if (!squares) {
        return std::nullopt;
    }
    const double scale = row.scale.value_or(1);
    return std::sqrt(*squares) / (scale > 0 ? scale : 1);
}

LeafId Ledger::leafNamed(std::string_view name) const {
    const auto found = std::ranges::find(leaves, name, &LedgerLeaf::name);
    return found == leaves.end() || name.empty() ? LeafId() : leaves.idOf(*found);
}

std::shared_ptr<const Ledger> ledgerOf(const Trace& trace) {
    return trace.ledger ? trace.ledger : std::make_shared<const Ledger>(deriveLedger(trace));
}

std::vector<NonFiniteIteration> nonFiniteIterations(const Ledger& ledger) {
    using What = NonFiniteIteration::What;
    std::vector<NonFiniteIteration> found;
    for (std::size_t index = 0; index < ledger.rows.size(); ++index) {
        const LedgerRow& row = ledger.rows[index];
        // A weight that holds an infinity from the start, such as a mask, is not spoiled by the run.
        const auto spoiled =
            leavesWhere(ledger, row, [](const Measure& m) { return isSpoiled(m.change) && !isSpoiled(m.weightNorm); });
        const auto bad = leavesWhere(ledger, row, [](const Measure& m) { return m.nonFinite > 0; });
        NonFiniteIteration entry{
            .iteration = row.number, .row = &row, .leaves = bad, .isScaled = row.scale.has_value()};
        const Act* loss = spoiledLoss(ledger, row);
        const Act* backward = loss ? loss : lastActOn(ledger, row, bad, ActKind::Accumulated, ActKind::Assigned);
        if (backward) {
            entry.what = loss ? What::Loss : What::Gradient;
            entry.stack = backward->stack;
            entry.isHandled =
                spoiled.empty() && !isUsed(ledger, index, *backward, bad.empty() ? ledger.sets[backward->leaves] : bad);
        } else if (!spoiled.empty()) {
            const Act* update = lastActOn(ledger, row, spoiled, ActKind::Updated, ActKind::Written);
            entry.what = What::Weight;
            entry.leaves = spoiled;
            entry.stack = update ? update->stack : StackId();
        } else {
            continue;
        }
        found.push_back(std::move(entry));
        if (!spoiled.empty()) {
            break;
        }
    }
    return found;
}

} // namespace retrograde
