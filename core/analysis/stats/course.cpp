#include "core/analysis/stats/course.h"

#include <algorithm>
#include <cmath>

namespace retrograde::stats {
namespace {

using Rows = std::span<const LedgerRow* const>;

bool isSkipped(const Ledger& ledger, const LedgerRow& row) {
    return std::ranges::count(ledger.actsOf(row), ActKind::Skipped, &Act::kind) > 0;
}

/// Gives each leaf its layer, or -1.
std::vector<int> listLayers(const Stats& stats, std::vector<Layer>& layers) {
    std::vector<int> layerOf(stats.ledger->leaves.size(), -1);
    std::map<std::string, int> known;
    for (const Line& line : stats.lines) {
        if (!line.isParameter) {
            continue;
        }
        // The parameters of the outermost module are no layer together.
        const bool isInLayer =
            std::ranges::count(line.path, '.') > 1 || line.path.ends_with(".weight") || line.path.ends_with(".bias");
        const std::string path = isInLayer ? line.path.substr(0, line.path.rfind('.')) : line.path;
        const auto [entry, isNew] = known.try_emplace(path, static_cast<int>(layers.size()));
        if (isNew) {
            layers.push_back({path});
        }
        layerOf[line.leaves.front().index] = entry->second;
    }
    return layerOf;
}

Stretch stretchOf(const Ledger& ledger, Rows rows) {
    Stretch stretch{rows.front()->number, rows.back()->number};
    double sum = 0;
    int count = 0;
    for (const LedgerRow* row : rows) {
        if (const std::optional<double> loss = ledger.lossOf(*row); loss && std::isfinite(*loss)) {
            stretch.leastLoss = std::min(stretch.leastLoss.value_or(*loss), *loss);
            stretch.greatestLoss = std::max(stretch.greatestLoss.value_or(*loss), *loss);
            sum += *loss;
            stretch.meanLoss = sum / ++count;
        }
    }
    return stretch;
}

/// Of the norms of one layer in one stretch.
class Mean {
public:
    void add(double norm) {
        isMeasured_ = true;
        if (!std::isfinite(norm)) {
            spoiled_ = norm;
        } else if (norm > 0) {
            logs_ += std::log(norm);
            ++count_;
        }
    }

    std::optional<float> value() const {
        if (!isMeasured_) {
            return std::nullopt;
        }
        if (spoiled_) {
            return static_cast<float>(*spoiled_);
        }
        return count_ > 0 ? Measure::narrowed(std::exp(logs_ / count_)) : 0;
    }

private:
    bool isMeasured_ = false;
    std::optional<double> spoiled_;
    double logs_ = 0;
    int count_ = 0;
};

void addNorms(const Ledger& ledger, Rows rows, const std::vector<int>& layerOf, std::vector<Layer>& layers) {
    std::vector<Mean> means(layers.size());
    std::vector<std::optional<double>> squares;
    for (const LedgerRow* row : rows) {
        // A scaler's overflows say nothing about the gradients.
        if (isSkipped(ledger, *row)) {
            continue;
        }
        squares.assign(layers.size(), std::nullopt);
        for (std::size_t i = 0; i < row->measures.size(); ++i) {
            const int layer = layerOf[ledger.sets[row->measured][i].index];
            if (const double norm = row->measures[i].gradNorm; layer >= 0 && Measure::has(row->measures[i].gradNorm)) {
                squares[layer] = squares[layer].value_or(0) + norm * norm;
            }
        }
        for (std::size_t layer = 0; layer < layers.size(); ++layer) {
            if (const std::optional<double>& sum = squares[layer]) {
                means[layer].add(std::sqrt(*sum) / row->scale.value_or(1));
            }
        }
    }
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
        layers[layer].norms.push_back(means[layer].value());
    }
}

double typicalNormOf(const std::vector<Layer>& layers) {
    std::vector<float> norms;
    for (const Layer& layer : layers) {
        for (const std::optional<float>& norm : layer.norms) {
            if (norm > 0.0F && std::isfinite(*norm)) {
                norms.push_back(*norm);
            }
        }
    }
    if (norms.empty()) {
        return 0;
    }
    const auto middle = norms.begin() + std::ssize(norms) / 2;
    std::ranges::nth_element(norms, middle);
    return *middle;
}

void listIncidents(const Stats& stats, const std::vector<Finding>& findings, Course& course) {
    const auto add = [&](Incident::Kind kind, std::int64_t iteration) {
        const bool isRepeat = !course.incidents.empty() && course.incidents.back().kind == kind &&
                              course.stretchOf(course.incidents.back().iteration) == course.stretchOf(iteration);
        if (!isRepeat) {
            course.incidents.push_back({kind, iteration});
        }
    };
    for (const LedgerRow* row : stats.rows) {
        if (isSkipped(*stats.ledger, *row)) {
            add(Incident::Kind::SkippedUpdate, row->number);
        }
    }
    for (const NonFiniteIteration& spoiled : nonFiniteIterations(*stats.ledger)) {
        if (!spoiled.isHandled || !spoiled.isScaled) {
            add(Incident::Kind::NonFinite, spoiled.iteration);
        }
    }
    for (int i = static_cast<int>(findings.size()) - 1; i >= 0; --i) {
        if (const std::optional<std::int64_t>& iteration = findings[i].iteration) {
            course.incidents.push_back({Incident::Kind::Finding, *iteration, i});
        }
    }
}

} // namespace

std::size_t Course::stretchOf(std::int64_t iteration) const {
    const auto found = std::ranges::lower_bound(stretches, iteration, {}, &Stretch::last);
    return std::min<std::size_t>(found - stretches.begin(), stretches.size() - 1);
}

Course courseOf(const Stats& stats, const std::vector<Finding>& findings, std::size_t mostStretches) {
    Course course;
    const std::vector<int> layerOf = listLayers(stats, course.layers);
    const std::size_t count = std::min(stats.rows.size(), mostStretches);
    for (std::size_t i = 0; i < count; ++i) {
        const std::size_t first = i * stats.rows.size() / count;
        const Rows rows = Rows(stats.rows).subspan(first, (i + 1) * stats.rows.size() / count - first);
        course.stretches.push_back(stretchOf(*stats.ledger, rows));
        addNorms(*stats.ledger, rows, layerOf, course.layers);
    }
    course.typicalNorm = typicalNormOf(course.layers);
    if (count > 0) {
        listIncidents(stats, findings, course);
    }
    return course;
}

} // namespace retrograde::stats
