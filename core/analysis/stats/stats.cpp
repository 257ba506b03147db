#include "core/analysis/stats/stats.h"

#include "core/trace/iterations.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

namespace retrograde::stats {
namespace {

constexpr std::size_t kTrendLength = 12;
/// Medians are taken over so many rows, evenly spaced.
constexpr std::size_t kSampledRows = 240;
constexpr std::size_t kExtremes = 3;
constexpr double kGrowing = 10;
/// Bounds the recursion over a name from a file.
constexpr std::size_t kMaxDepth = 32;

using Series = std::vector<std::optional<double>>;

/// Of the finite ones.
std::optional<double> medianOf(std::span<const std::optional<double>> series) {
    std::vector<double> numbers;
    for (const std::optional<double>& number : series) {
        if (number && std::isfinite(*number)) {
            numbers.push_back(*number);
        }
    }
    if (numbers.empty()) {
        return std::nullopt;
    }
    const auto middle = numbers.begin() + std::ssize(numbers) / 2;
    std::ranges::nth_element(numbers, middle);
    return *middle;
}

Trend trendOf(const Series& series) {
    Trend trend;
    const std::size_t length = std::min(series.size(), kTrendLength);
    for (std::size_t i = 0; i < length; ++i) {
        const std::size_t first = i * series.size() / length;
        const auto stretch = std::span(series).subspan(first, (i + 1) * series.size() / length - first);
        const auto spoiled = std::ranges::find_if(
            stretch, [](std::optional<double> number) { return !std::isfinite(number.value_or(0)); });
        trend.push_back(spoiled == stretch.end() ? medianOf(stretch) : *spoiled);
    }
    return trend;
}

/// From the first stretch with a gradient to the last.
std::optional<double> growthOf(Trend trend) {
    std::erase_if(trend, [](std::optional<double> number) { return !(number > 0.0) || !std::isfinite(*number); });
    return trend.size() < 2 ? std::nullopt : std::optional(*trend.back() / *trend.front());
}

void measure(Line& line, const Ledger& ledger, const std::vector<const LedgerRow*>& sampled) {
    Series gradients;
    Series weights;
    Series ratios;
    Series zeros;
    for (const LedgerRow* row : sampled) {
        double weight = 0;
        double change = 0;
        double zeroCount = 0;
        double elements = 0;
        bool hasWeight = false;
        bool hasChange = false;
        for (const LeafId leaf : line.leaves) {
            const Measure* found = ledger.measureOf(*row, leaf);
            const Measure numbers = found ? *found : Measure();
            hasWeight = hasWeight || Measure::has(numbers.weightNorm);
            hasChange = hasChange || Measure::has(numbers.change);
            weight = std::hypot(weight, std::max(numbers.weightNorm, 0.0F));
            change = std::hypot(change, std::max(numbers.change, 0.0F));
            if (Measure::has(numbers.zeros)) {
                const auto count = static_cast<double>(numel(ledger.leaves[leaf].sizes));
                zeroCount += numbers.zeros * count;
                elements += count;
            }
        }
        gradients.push_back(ledger.gradNormOf(*row, line.leaves));
        weights.push_back(hasWeight ? std::optional(weight) : std::nullopt);
        // The iterations that only accumulate would hide the size of the updates.
        ratios.push_back(hasChange && change != 0 && weight > 0 ? std::optional(change / weight) : std::nullopt);
        zeros.push_back(elements > 0 ? std::optional(zeroCount / elements) : std::nullopt);
    }
    line.gradNorm = medianOf(gradients);
    line.weightNorm = medianOf(weights);
    line.updateRatio = medianOf(ratios);
    line.zeros = medianOf(zeros);
    line.trend = trendOf(gradients);
    line.growth = growthOf(line.trend);
    for (const LeafId leaf : line.leaves) {
        line.elements += std::min(numel(ledger.leaves[leaf].sizes), INT64_MAX - line.elements);
    }
}

/// What holds for a leaf over every row, and not just a sample of them.
struct Record {
    bool isMeasured = false;
    bool getsGradient = false;
    bool hasNorm = false;
    bool isEverNonZero = false;
    bool isEverNonFinite = false;
    bool hasChange = false;
    bool moves = false;
    bool isRenewed = false;
    bool isHeld = false;
};

Table<LeafId, Record> recordsOf(const Ledger& ledger) {
    Table<LeafId, Record> records;
    records.resize(ledger.leaves.size());
    for (const LedgerRow& row : ledger.rows) {
        const bool isRoutine = row.scale && std::ranges::count(ledger.actsOf(row), ActKind::Skipped, &Act::kind) > 0;
        for (std::size_t i = 0; i < row.measures.size(); ++i) {
            const Measure& numbers = row.measures[i];
            Record& record = records[ledger.sets[row.measured][i]];
            record.isMeasured = true;
            record.hasNorm = record.hasNorm || Measure::has(numbers.gradNorm);
            record.isEverNonZero = record.isEverNonZero || (Measure::has(numbers.gradNorm) && numbers.gradNorm != 0);
            record.isEverNonFinite = record.isEverNonFinite || (numbers.nonFinite > 0 && !isRoutine);
            record.hasChange = record.hasChange || Measure::has(numbers.change);
            record.moves = record.moves || (Measure::has(numbers.change) && numbers.change != 0);
        }
    }
    for (const std::vector<Act>& pattern : ledger.patterns) {
        for (const Act& act : pattern) {
            for (const LeafId leaf : ledger.sets[act.leaves]) {
                records[leaf].getsGradient |= act.kind == ActKind::Accumulated || act.kind == ActKind::Assigned;
                records[leaf].isRenewed |= act.kind == ActKind::Renewed;
            }
        }
    }
    for (const LedgerOptimizer& optimizer : ledger.optimizers) {
        for (const LeafId leaf : optimizer.holds) {
            records[leaf].isHeld = true;
        }
    }
    return records;
}

/// The names as a tree, cut at their dots.
struct Branch {
    std::string path;
    std::vector<Branch> children;
    /// Its own and those of its children.
    std::vector<LeafId> leaves;
};

void insert(Branch& root, const std::string& name, LeafId leaf) {
    Branch* branch = &root;
    std::size_t depth = 0;
    for (std::size_t dot = name.find('.'); dot != std::string::npos && ++depth < kMaxDepth;
         dot = name.find('.', dot + 1)) {
        branch->leaves.push_back(leaf);
        const std::string path = name.substr(0, dot);
        const auto found = std::ranges::find_if(
            branch->children, [&](const Branch& child) { return child.path == path && !child.children.empty(); });
        branch = found == branch->children.end() ? &branch->children.emplace_back(Branch{path}) : &*found;
    }
    branch->leaves.push_back(leaf);
    branch->children.push_back({name, {}, {leaf}});
}

void flatten(const Branch& parent, std::size_t shown, int depth, std::vector<Line>& lines) {
    for (const Branch& child : parent.children) {
        // A module that holds one thing shares its line.
        const Branch* branch = &child;
        while (branch->children.size() == 1) {
            branch = &branch->children.front();
        }
        // A bare index says little, so it keeps the name of its container.
        const bool isIndex =
            shown > 1 && shown < child.path.size() && std::isdigit(static_cast<unsigned char>(child.path[shown])) != 0;
        const std::size_t start = isIndex ? child.path.rfind('.', shown - 2) + 1 : shown;
        lines.push_back({branch->path, branch->path.substr(start), depth, branch->children.empty(), branch->leaves});
        flatten(*branch, branch->path.size() + 1, depth + 1, lines);
    }
}

void markParameter(Line& line, const Record& record, bool othersMove) {
    if (record.isEverNonFinite) {
        line.marks.push_back(Mark::NonFinite);
    }
    if (!record.getsGradient) {
        line.marks.push_back(Mark::NoGradient);
    } else if (record.hasNorm && !record.isEverNonZero) {
        line.marks.push_back(Mark::Zero);
    } else if (record.hasChange && !record.moves && othersMove) {
        line.marks.push_back(Mark::NotUpdated);
    }
}

void markLines(std::vector<Line>& lines, const Table<LeafId, Record>& records) {
    const bool anyMoves = std::ranges::any_of(records, &Record::moves);
    std::vector<Line*> ranked;
    for (Line& line : lines) {
        if (line.isParameter) {
            markParameter(line, records[line.leaves.front()], anyMoves);
        }
        if (line.isParameter && line.gradNorm > 0.0) {
            ranked.push_back(&line);
        }
    }
    std::ranges::stable_sort(ranked, {}, &Line::gradNorm);
    const std::size_t extremes = ranked.size() < 2 ? 0 : std::clamp<std::size_t>(ranked.size() / 6, 1, kExtremes);
    for (std::size_t i = 0; i < extremes; ++i) {
        ranked[i]->marks.push_back(Mark::Smallest);
        ranked[ranked.size() - 1 - i]->marks.push_back(Mark::Largest);
    }
    std::map<LeafId, const Line*> parameters;
    for (const Line& line : lines) {
        if (line.isParameter) {
            parameters[line.leaves.front()] = &line;
        }
    }
    for (Line& line : lines) {
        for (const Mark mark : {Mark::NonFinite, Mark::NoGradient, Mark::Zero, Mark::NotUpdated}) {
            const auto hasIt = [&](LeafId leaf) { return std::ranges::count(parameters.at(leaf)->marks, mark) > 0; };
            if (!line.isParameter && std::ranges::all_of(line.leaves, hasIt)) {
                line.marks.push_back(mark);
            }
        }
        if (line.growth >= kGrowing) {
            line.marks.push_back(Mark::Growing);
        }
    }
}

} // namespace

std::string listedName(const Ledger& ledger, LeafId id) {
    const LedgerLeaf& leaf = ledger.leaves[id];
    if (leaf.name.empty()) {
        return (leaf.isParameter ? "parameter " : "leaf ") + std::to_string(id.index);
    }
    return leaf.name;
}

bool isTraining(const Trace& trace) {
    const auto isInModule = [&](const NodeRecord& node) { return !trace.sources().moduleOf(node.stack).empty(); };
    return iterationCount(trace) > 1 || (!trace.calls.empty() && std::ranges::any_of(trace.nodes, isInModule));
}

Stats statsOf(const Trace& trace) {
    Stats stats{.ledger = ledgerOf(trace), .memory = peakMemory(trace), .job = trace.job};
    const Ledger& ledger = *stats.ledger;
    const bool hasLoop = std::ranges::any_of(ledger.rows, &LedgerRow::isInLoop);
    for (const LedgerRow& row : ledger.rows) {
        if (row.isInLoop || !hasLoop) {
            stats.rows.push_back(&row);
        }
    }
    // What follows a spoiled weight says nothing about the run, and a scaler's overflows nothing about the gradients.
    std::vector<const LedgerRow*> sound = stats.rows;
    const std::vector<NonFiniteIteration> spoiled = nonFiniteIterations(ledger);
    if (!spoiled.empty() && std::ranges::any_of(spoiled.back().row->measures,
                                                [](const Measure& each) { return !std::isfinite(each.change); })) {
        std::erase_if(sound, [&](const LedgerRow* row) { return row > spoiled.back().row; });
    }
    std::vector<const LedgerRow*> usable = sound;
    std::erase_if(usable, [&](const LedgerRow* row) {
        return std::ranges::count(ledger.actsOf(*row), ActKind::Skipped, &Act::kind) > 0;
    });
    usable = usable.empty() ? sound : usable;
    std::vector<const LedgerRow*> sampled;
    // An odd stride meets each phase of an accumulation.
    const std::size_t stride = (usable.size() / kSampledRows) | 1U;
    for (std::size_t i = 0; i < usable.size(); i += stride) {
        sampled.push_back(usable[i]);
    }

    const Table<LeafId, Record> records = recordsOf(ledger);
    std::vector<LeafId> listed;
    for (const LedgerLeaf& leaf : ledger.leaves) {
        const Record& record = records[ledger.leaves.idOf(leaf)];
        const bool isInput = record.isRenewed && !leaf.isParameter && !record.isHeld;
        if (!isInput || ledger.optimizers.empty()) {
            listed.push_back(ledger.leaves.idOf(leaf));
        }
    }
    std::ranges::stable_sort(listed, {}, [&](LeafId leaf) { return ledger.leaves[leaf].born; });
    Branch root;
    for (const LeafId leaf : listed) {
        insert(root, listedName(ledger, leaf), leaf);
    }
    flatten(root, 0, 0, stats.lines);
    for (Line& line : stats.lines) {
        measure(line, ledger, sampled);
    }
    markLines(stats.lines, records);
    stats.whole.leaves = listed;
    measure(stats.whole, ledger, sampled);

    Series losses;
    for (const LedgerRow* row : sound) {
        losses.push_back(ledger.lossOf(*row));
    }
    stats.loss = trendOf(losses);
    return stats;
}

} // namespace retrograde::stats
