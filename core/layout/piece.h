#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace retrograde::layout {

/// A few rows of one column, in which every link joins a row to the next. What remains to be found is the
/// horizontal position of each vertex. A piece holds no text, so equal structure means an equal piece.
struct Piece {
    struct Vertex {
        std::int32_t row = 0;
        /// Zero for a waypoint, which keeps a lane free for an edge that passes through the row.
        std::int32_t width = 0;
        friend auto operator<=>(const Vertex&, const Vertex&) = default;
    };
    struct Link {
        std::int32_t upper = 0;
        std::int32_t lower = 0;
        friend auto operator<=>(const Link&, const Link&) = default;
    };

    std::vector<Vertex> vertices;
    std::vector<Link> links;

    friend auto operator<=>(const Piece&, const Piece&) = default;

    /// The vertices of each row, in index order.
    std::vector<std::vector<int>> rows() const;
    /// How much it matters that this link be vertical. Long edges read best when they are straight.
    int weight(const Link& link) const;
    /// The least distance between the centres of two neighbours in a row.
    int separation(int left, int right) const;
};

/// The centre of each vertex of a piece.
using Placement = std::vector<std::int32_t>;

inline constexpr int kVertexGap = 18;

/// The layered layout that stands in when Graphviz is missing, fails or is out of time. Its cost is n log n.
Placement placeByBarycenter(const Piece& piece);

/// Pushes apart the vertices that overlap in a row.
void separate(const Piece& piece, Placement& placement);

/// A piece as it travels to the layout process.
std::vector<std::int32_t> encode(const Piece& piece);
std::optional<Piece> decode(std::span<const std::int32_t> words);

} // namespace retrograde::layout
