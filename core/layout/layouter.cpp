#include "core/layout/layouter.h"

#include "core/layout/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace retrograde::layout {
namespace {

constexpr size_t kMostCachedPieces = 4096;
constexpr int kMostFailures = 3;
/// How far a piece may move off its column's axis to line up with the piece above. Without a limit,
/// an unrolled loop drifts away diagonally.
constexpr double kMostDrift = 240;

/// A piece, and what its vertices stand for, as indices into Skeleton::x.
struct Part {
    Piece piece;
    std::vector<int> members;
    /// Links from the piece above, as indices into Skeleton::x.
    std::vector<Piece::Link> seam;
};

void validate(const Graph& graph) {
    const auto isBox = [&](int index) { return index >= 0 && static_cast<size_t>(index) < graph.boxes.size(); };
    const auto isColumn = [](const Box& box) { return box.column == 0 || box.column == 1; };
    const auto isEdge = [&](const Edge& edge) { return isBox(edge.from) && isBox(edge.to); };
    const auto isGroup = [&](const Group& g) { return g.first < g.end && isBox(g.first) && isBox(g.end - 1); };
    if (!std::all_of(graph.boxes.begin(), graph.boxes.end(), isColumn) ||
        !std::all_of(graph.edges.begin(), graph.edges.end(), isEdge) ||
        !std::all_of(graph.groups.begin(), graph.groups.end(), isGroup)) {
        throw std::invalid_argument("the graph to lay out names a box or a column that does not exist");
    }
}

/// Makes one part for each piece and column, and gives the skeleton its waypoints.
std::vector<Part> splitIntoParts(const Graph& graph, Skeleton& skeleton) {
    const Rows& rows = skeleton.rows;
    std::vector<int> pieceOfRow(rows.count());
    for (size_t piece = 0; piece + 1 < rows.pieceStarts.size(); ++piece) {
        std::fill(pieceOfRow.begin() + rows.pieceStarts[piece], pieceOfRow.begin() + rows.pieceStarts[piece + 1],
                  piece);
    }
    struct Home {
        int part;
        int vertex;
    };
    std::vector<Part> parts(2 * (rows.pieceStarts.size() - 1));
    std::vector<Home> homes;
    const auto add = [&](int row, int column, double width) {
        const int index = 2 * pieceOfRow[row] + column;
        Part& part = parts[index];
        homes.push_back({index, static_cast<int>(part.members.size())});
        part.members.push_back(static_cast<int>(homes.size()) - 1);
        part.piece.vertices.push_back({row - rows.pieceStarts[pieceOfRow[row]], static_cast<int>(std::ceil(width))});
        return part.members.back();
    };
    const auto link = [&](int upper, int lower) {
        Part& part = parts[homes[lower].part];
        if (homes[upper].part == homes[lower].part) {
            part.piece.links.push_back({homes[upper].vertex, homes[lower].vertex});
        } else {
            part.seam.push_back({upper, lower});
        }
    };
    for (size_t box = 0; box < graph.boxes.size(); ++box) {
        add(rows.ofBox[box], graph.boxes[box].column, std::max(graph.boxes[box].width, 1.0));
    }
    skeleton.firstWaypoint.resize(graph.edges.size());
    for (size_t edge = 0; edge < graph.edges.size(); ++edge) {
        if (skeleton.detours[edge]) {
            continue;
        }
        int upper = std::min(graph.edges[edge].from, graph.edges[edge].to);
        const int lower = std::max(graph.edges[edge].from, graph.edges[edge].to);
        skeleton.firstWaypoint[edge] = static_cast<int>(homes.size());
        for (int row = rows.ofBox[upper] + 1; row < rows.ofBox[lower]; ++row) {
            const int waypoint = add(row, graph.boxes[lower].column, 0);
            link(upper, waypoint);
            upper = waypoint;
        }
        link(upper, lower);
    }
    skeleton.x.resize(homes.size());
    return parts;
}

/// Copies a part's positions into the skeleton, shifted so that the edges from the piece above run straight.
void stack(const Part& part, const Placement& placement, std::vector<double>& x) {
    const auto [left, right] = std::minmax_element(placement.begin(), placement.end());
    for (size_t i = 0; i < placement.size(); ++i) {
        x[part.members[i]] = placement[i] - std::floor((*left + *right) / 2.0);
    }
    double shift = 0;
    for (const auto& [upper, lower] : part.seam) {
        shift += (x[upper] - x[lower]) / static_cast<double>(part.seam.size());
    }
    for (const int member : part.members) {
        x[member] += std::round(std::clamp(shift, -kMostDrift, kMostDrift));
    }
}

/// Moves a part up against the gutter, so that one wide piece does not hold the columns apart all the way down.
void hugGutter(const Part& part, int column, std::vector<double>& x) {
    const double outward = column == 0 ? -1 : 1;
    double slack = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < part.members.size(); ++i) {
        slack = std::min(slack, outward * x[part.members[i]] - part.piece.vertices[i].width / 2.0);
    }
    for (const int member : part.members) {
        x[member] -= outward * slack;
    }
}

bool isSingleFile(const Piece& piece) {
    const auto rows = piece.rows();
    return std::all_of(rows.begin(), rows.end(), [](const auto& row) { return row.size() <= 1; });
}

} // namespace

struct Layouter::Job {
    DotProcess process;
    DotProcess::Deadline deadline;
    const std::atomic<bool>* cancel;
    int failures = 0;
    /// Kept apart from the cache, so that a later layout with more time asks Graphviz again.
    std::map<Piece, Placement> fallbacks;
    Statistics statistics;
};

Layouter::Layouter(std::string program) : program_(std::move(program)) {}

std::optional<Layout> Layouter::layOut(const Graph& graph, const Options& options) {
    validate(graph);
    if (cache_.size() > kMostCachedPieces) {
        cache_.clear();
    }
    Skeleton skeleton{.rows = assignRows(graph)};
    skeleton.detours = chooseDetours(graph, skeleton.rows);
    const std::vector<Part> parts = splitIntoParts(graph, skeleton);
    Job job{DotProcess(program_), std::chrono::steady_clock::now() + options.timeLimit, options.cancel};
    const bool twoColumns =
        std::any_of(graph.boxes.begin(), graph.boxes.end(), [](const Box& box) { return box.column; });
    for (size_t i = 0; i < parts.size(); ++i) {
        if (!parts[i].members.empty()) {
            stack(parts[i], place(parts[i].piece, job), skeleton.x);
        }
        if (twoColumns) {
            hugGutter(parts[i], static_cast<int>(i % 2), skeleton.x);
        }
        if (options.cancel != nullptr && *options.cancel) {
            return std::nullopt;
        }
    }
    Layout layout = route(graph, std::move(skeleton));
    job.statistics.detours = layout.statistics.detours;
    layout.statistics = job.statistics;
    return layout;
}

const Placement& Layouter::place(const Piece& piece, Job& job) {
    ++job.statistics.pieces;
    if (const auto known = cache_.find(piece); known != cache_.end()) {
        ++job.statistics.fromCache;
        return known->second;
    }
    if (isSingleFile(piece)) {
        return cache_[piece] = Placement(piece.vertices.size());
    }
    if (job.failures < kMostFailures && std::chrono::steady_clock::now() < job.deadline) {
        if (auto placement = job.process.place(piece, job.deadline, job.cancel)) {
            separate(piece, *placement);
            ++job.statistics.byGraphviz;
            return cache_[piece] = std::move(*placement);
        }
        ++job.failures;
    }
    ++job.statistics.byFallback;
    const auto [entry, isNew] = job.fallbacks.try_emplace(piece);
    if (isNew) {
        entry->second = placeByBarycenter(piece);
    }
    return entry->second;
}

} // namespace retrograde::layout
