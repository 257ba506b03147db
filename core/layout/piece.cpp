#include "core/layout/piece.h"

#include <algorithm>
#include <cmath>

namespace retrograde::layout {
namespace {

constexpr int kOrderSweeps = 4;
constexpr int kPositionSweeps = 9;

struct Neighbour {
    int vertex;
    int weight;
};
using Neighbours = std::vector<std::vector<Neighbour>>;

struct Pull {
    double target = 0;
    double weight = 0;
};

Pull pullOf(const std::vector<Neighbour>& neighbours, const std::vector<double>& x, double current) {
    Pull pull;
    for (const auto& [vertex, weight] : neighbours) {
        pull.target += x[vertex] * weight;
        pull.weight += weight;
    }
    constexpr double kInertia = 0.01;
    return pull.weight > 0 ? Pull{pull.target / pull.weight, pull.weight} : Pull{current, kInertia};
}

/// Moves a row as near to its neighbours as its order allows. This is isotonic regression, by pooling
/// adjacent violators, once the separations are subtracted.
void settle(const Piece& piece, const std::vector<int>& row, const Neighbours& neighbours, std::vector<double>& x) {
    struct Pool {
        Pull pull;
        size_t end;
    };
    std::vector<Pool> pools;
    std::vector<double> offsets(row.size());
    for (size_t i = 0; i < row.size(); ++i) {
        offsets[i] = i == 0 ? 0 : offsets[i - 1] + piece.separation(row[i - 1], row[i]);
        Pull pull = pullOf(neighbours[row[i]], x, x[row[i]]);
        pull.target -= offsets[i];
        for (; !pools.empty() && pools.back().pull.target > pull.target; pools.pop_back()) {
            const Pull& left = pools.back().pull;
            const double weight = left.weight + pull.weight;
            pull = {(left.target * left.weight + pull.target * pull.weight) / weight, weight};
        }
        pools.push_back({pull, i + 1});
    }
    size_t i = 0;
    for (const Pool& pool : pools) {
        for (; i < pool.end; ++i) {
            x[row[i]] = pool.pull.target + offsets[i];
        }
    }
}

void reorder(std::vector<int>& row, const Neighbours& neighbours, std::vector<double>& x) {
    for (const int vertex : row) {
        x[vertex] = pullOf(neighbours[vertex], x, x[vertex]).target;
    }
    std::stable_sort(row.begin(), row.end(), [&](int a, int b) { return x[a] < x[b]; });
}

} // namespace

std::vector<std::vector<int>> Piece::rows() const {
    std::vector<std::vector<int>> result;
    for (size_t i = 0; i < vertices.size(); ++i) {
        const auto row = static_cast<size_t>(vertices[i].row);
        result.resize(std::max(result.size(), row + 1));
        result[row].push_back(static_cast<int>(i));
    }
    return result;
}

int Piece::weight(const Link& link) const {
    const bool upperIsBox = vertices[link.upper].width > 0;
    const bool lowerIsBox = vertices[link.lower].width > 0;
    if (upperIsBox != lowerIsBox) {
        return 1;
    }
    return upperIsBox ? 3 : 8;
}

int Piece::separation(int left, int right) const {
    return (vertices[left].width + vertices[right].width) / 2 + kVertexGap;
}

Placement placeByBarycenter(const Piece& piece) {
    Neighbours above(piece.vertices.size());
    Neighbours below(piece.vertices.size());
    for (const Piece::Link& link : piece.links) {
        above[link.lower].push_back({link.upper, piece.weight(link)});
        below[link.upper].push_back({link.lower, piece.weight(link)});
    }
    auto rows = piece.rows();
    std::vector<double> x(piece.vertices.size());
    for (int sweep = 0; sweep < kOrderSweeps + kPositionSweeps; ++sweep) {
        const bool down = sweep % 2 == 1;
        for (size_t i = 0; i < rows.size(); ++i) {
            auto& row = rows[down ? i : rows.size() - 1 - i];
            if (sweep < kOrderSweeps) {
                reorder(row, down ? above : below, x);
            }
            settle(piece, row, down ? above : below, x);
        }
    }
    Placement placement(x.size());
    std::transform(x.begin(), x.end(), placement.begin(), [](double value) { return std::lround(value); });
    return placement;
}

void separate(const Piece& piece, Placement& placement) {
    for (auto& row : piece.rows()) {
        std::stable_sort(row.begin(), row.end(), [&](int a, int b) { return placement[a] < placement[b]; });
        for (size_t i = 1; i < row.size(); ++i) {
            // Rounding may cost a unit, which is not worth a bend in a straight edge.
            const int least = placement[row[i - 1]] + piece.separation(row[i - 1], row[i]) - 2;
            placement[row[i]] = std::max(placement[row[i]], least);
        }
    }
}

std::vector<std::int32_t> encode(const Piece& piece) {
    std::vector<std::int32_t> words{static_cast<std::int32_t>(piece.vertices.size())};
    for (const auto& [row, width] : piece.vertices) {
        words.insert(words.end(), {row, width});
    }
    for (const auto& [upper, lower] : piece.links) {
        words.insert(words.end(), {upper, lower});
    }
    return words;
}

std::optional<Piece> decode(std::span<const std::int32_t> words) {
    if (words.size() % 2 == 0 || words[0] < 0 || static_cast<size_t>(words[0]) > words.size() / 2) {
        return std::nullopt;
    }
    constexpr int kMostRows = 1 << 16;
    // Coordinates are 32 bits wide, and must hold every vertex side by side.
    std::int64_t room = INT32_MAX / 4;
    const int count = words[0];
    Piece piece;
    for (size_t i = 1; i < words.size(); i += 2) {
        const bool isVertex = i / 2 < static_cast<size_t>(count);
        const int first = words[i];
        const int second = words[i + 1];
        if (first < 0 || second < 0 || (isVertex ? first >= kMostRows : std::max(first, second) >= count)) {
            return std::nullopt;
        }
        if (isVertex) {
            room -= std::int64_t{second} + kVertexGap;
            if (room < 0) {
                return std::nullopt;
            }
            piece.vertices.push_back({first, second});
        } else {
            piece.links.push_back({first, second});
        }
    }
    return piece;
}

} // namespace retrograde::layout
