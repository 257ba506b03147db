#include "core/layout/dot/dot.h"

#include <gvc.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>

namespace retrograde::layout {
namespace {

constexpr double kPointsPerInch = 72;

// cgraph takes mutable strings, though it only copies them.
void declare(Agraph_t* graph, int kind, std::string name, std::string value) {
    agattr(graph, kind, name.data(), value.data());
}

void set(void* object, std::string name, std::string value) {
    agset(object, name.data(), value.data());
}

std::string inches(int points) {
    return std::to_string(std::max(points, 1) / kPointsPerInch);
}

void declareAttributes(Agraph_t* graph) {
    declare(graph, AGRAPH, "rank", "");
    declare(graph, AGRAPH, "splines", "none");
    declare(graph, AGRAPH, "nodesep", inches(kVertexGap));
    declare(graph, AGRAPH, "nslimit", "8");
    declare(graph, AGRAPH, "mclimit", "0.5");
    declare(graph, AGNODE, "shape", "box");
    declare(graph, AGNODE, "label", "");
    declare(graph, AGNODE, "fixedsize", "true");
    declare(graph, AGNODE, "width", inches(1));
    declare(graph, AGEDGE, "weight", "0");
}

/// Adds the vertices, each row tied to a node of a chain, so that dot keeps the rows as they are.
std::vector<Agnode_t*> addRows(Agraph_t* graph, const Piece& piece) {
    std::vector<Agnode_t*> nodes(piece.vertices.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
        nodes[i] = agnode(graph, std::to_string(i).data(), 1);
        set(nodes[i], "width", inches(piece.vertices[i].width));
    }
    Agnode_t* previous = nullptr;
    int number = 0;
    for (const auto& row : piece.rows()) {
        std::string name = "row" + std::to_string(number++);
        Agraph_t* sameRank = agsubg(graph, name.data(), 1);
        set(sameRank, "rank", "same");
        for (const int vertex : row) {
            agsubnode(sameRank, nodes[vertex], 1);
        }
        Agnode_t* anchor = agnode(sameRank, name.data(), 1);
        if (previous != nullptr) {
            agedge(graph, previous, anchor, nullptr, 1);
        }
        previous = anchor;
    }
    return nodes;
}

} // namespace

std::optional<Placement> placeWithDot(const Piece& piece) {
    static const std::unique_ptr<GVC_t, decltype(&gvFreeContext)> context(gvContext(), &gvFreeContext);
    const std::unique_ptr<Agraph_t, decltype(&agclose)> graph(agopen(nullptr, Agdirected, nullptr), &agclose);
    declareAttributes(graph.get());
    const std::vector<Agnode_t*> nodes = addRows(graph.get(), piece);
    for (const Piece::Link& link : piece.links) {
        Agedge_t* edge = agedge(graph.get(), nodes[link.upper], nodes[link.lower], nullptr, 1);
        set(edge, "weight", std::to_string(piece.weight(link)));
    }
    if (gvLayout(context.get(), graph.get(), "dot") != 0) {
        return std::nullopt;
    }
    Placement placement(nodes.size());
    std::transform(nodes.begin(), nodes.end(), placement.begin(),
                   [](Agnode_t* node) { return std::lround(ND_coord(node).x); });
    gvFreeLayout(context.get(), graph.get());
    return placement;
}

} // namespace retrograde::layout
