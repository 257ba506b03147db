#include "views/overview/overview.h"

#include "core/analysis/stats/saved_bytes.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

constexpr std::size_t kMostStretches = 512;
/// Norms that are all alike must not look like outliers, and one wild norm must not wash out the rest.
constexpr double kLeastSpread = 30;
constexpr double kGreatestSpread = 1e4;

double spreadOf(const stats::Course& course) {
    double spread = kLeastSpread;
    for (const stats::Layer& layer : course.layers) {
        for (const std::optional<float>& norm : layer.norms) {
            if (norm > 0.0F && std::isfinite(*norm)) {
                spread = std::max({spread, *norm / course.typicalNorm, course.typicalNorm / *norm});
            }
        }
    }
    return std::min(spread, kGreatestSpread);
}

uchar levelOf(std::optional<float> norm, double typical, double spread) {
    if (!norm || !std::isfinite(*norm)) {
        return norm ? Overview::kNonFinite : 0;
    }
    const double share = *norm > 0 ? std::clamp(std::log(*norm / typical) / std::log(spread), -1.0, 1.0) : -1;
    return static_cast<uchar>(Overview::kTypical + std::lround(share * Overview::kReach));
}

std::vector<int> rankingOf(const stats::Course& course) {
    std::vector<int> ranking;
    std::vector<float> medians(course.layers.size());
    for (int layer = 0; layer < std::ssize(course.layers); ++layer) {
        std::vector<float> norms;
        for (const std::optional<float>& norm : course.layers[layer].norms) {
            if (norm && std::isfinite(*norm)) {
                norms.push_back(*norm);
            }
        }
        if (!norms.empty()) {
            std::ranges::nth_element(norms, norms.begin() + std::ssize(norms) / 2);
            medians[layer] = norms[norms.size() / 2];
            ranking.push_back(layer);
        }
    }
    std::ranges::stable_sort(ranking, {}, [&](int layer) { return medians[layer]; });
    return ranking;
}

} // namespace

Overview::Overview(TracePtr run, const std::vector<Finding>& findings)
    : trace(std::move(run)), stats(stats::statsOf(*trace)), course(stats::courseOf(stats, findings, kMostStretches)),
      savedBytes(stats::savedBytesByModule(*trace)),
      levels(static_cast<int>(course.stretches.size()), static_cast<int>(course.layers.size()),
             QImage::Format_Indexed8),
      spread(spreadOf(course)), ranking(rankingOf(course)) {
    for (int layer = 0; layer < levels.height(); ++layer) {
        std::ranges::transform(course.layers[layer].norms, levels.scanLine(layer),
                               [&](std::optional<float> norm) { return levelOf(norm, course.typicalNorm, spread); });
    }
}

} // namespace retrograde
