#include "core/analysis/partition/min_cut.h"

#include <boost/graph/compressed_sparse_row_graph.hpp>
// This one relies on the graph's header coming first.
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>

#include <cmath>
#include <numeric>

namespace retrograde::partition {
namespace {

constexpr std::int64_t kUnlimited = std::int64_t{1} << 62;

using Vertex = std::uint32_t;
using Network = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, boost::no_property,
                                                   boost::no_property, Vertex, std::uint32_t>;
using Edge = Network::edge_descriptor;

constexpr Vertex kSource = 0;
constexpr Vertex kSink = 1;

Vertex entryOf(std::size_t node) {
    return static_cast<Vertex>(2 + 2 * node);
}

Vertex exitOf(std::size_t node) {
    return entryOf(node) + 1;
}

struct Arc {
    Vertex from;
    Vertex to;
    std::int64_t capacity;
};

/// Each node's capacity. Prices are scaled down only if a flow could otherwise overflow.
std::vector<std::int64_t> capacitiesOf(const std::vector<Terms>& terms) {
    double total = 1;
    double lastResorts = 0;
    for (const Terms& node : terms) {
        total += static_cast<double>(std::max<std::int64_t>(node.price, 0));
        lastResorts += node.price == Terms::kLastResort ? 1 : 0;
    }
    const int shift = std::max(0, std::ilogb(total * (2 * lastResorts + 1)) - 59);
    const auto lastResort = static_cast<std::int64_t>(std::ldexp(2 * total, -shift));
    std::vector<std::int64_t> capacities;
    capacities.reserve(terms.size());
    for (const Terms& node : terms) {
        capacities.push_back(node.price >= 0 ? node.price >> shift
                                             : (node.price == Terms::kNever ? kUnlimited : lastResort));
    }
    return capacities;
}

std::vector<Arc> arcsOf(const JointGraph& graph, const std::vector<Terms>& terms) {
    const std::vector<std::int64_t> capacities = capacitiesOf(terms);
    std::vector<Arc> arcs;
    for (std::size_t i = 0; i < terms.size(); ++i) {
        if (terms[i].runsInBackward) {
            arcs.push_back({entryOf(i), kSink, kUnlimited});
            continue;
        }
        if (terms[i].staysInForward) {
            arcs.push_back({kSource, entryOf(i), kUnlimited});
        }
        if (terms[i].reachesBackward) {
            arcs.push_back({exitOf(i), kSink, kUnlimited});
        }
        arcs.push_back({entryOf(i), exitOf(i), capacities[i]});
        for (const JointId user : graph.nodes[JointId(i)].users) {
            arcs.push_back({exitOf(i), entryOf(user.index), kUnlimited});
        }
    }
    return arcs;
}

/// The arcs and their reverses, sorted by the vertex that they leave, with each one's capacity left over.
class Residual {
public:
    Residual(const std::vector<Arc>& arcs, Vertex vertexCount)
        : ends_(2 * arcs.size()), reverse_(ends_.size()), capacity_(ends_.size()), left_(ends_.size()) {
        std::vector<std::uint32_t> next(vertexCount + 1);
        for (const Arc& arc : arcs) {
            ++next[arc.from + 1];
            ++next[arc.to + 1];
        }
        std::partial_sum(next.begin(), next.end(), next.begin());
        for (const Arc& arc : arcs) {
            const std::uint32_t ahead = next[arc.from]++;
            const std::uint32_t back = next[arc.to]++;
            ends_[ahead] = {arc.from, arc.to};
            ends_[back] = {arc.to, arc.from};
            reverse_[ahead] = Edge(arc.to, back);
            reverse_[back] = Edge(arc.from, ahead);
            capacity_[ahead] = arc.capacity;
        }
        network_ = Network(boost::edges_are_sorted, ends_.begin(), ends_.end(), vertexCount);
    }

    void saturate() {
        const auto byEdge = [&](auto& values) {
            return boost::make_iterator_property_map(values.begin(), get(boost::edge_index, network_));
        };
        boost::boykov_kolmogorov_max_flow(network_, byEdge(capacity_), byEdge(left_), byEdge(reverse_),
                                          get(boost::vertex_index, network_), kSource, kSink);
    }

    std::vector<bool> verticesThatReachSink() const {
        std::vector<bool> reaches(num_vertices(network_));
        reaches[kSink] = true;
        for (std::vector<Vertex> pending{kSink}; !pending.empty();) {
            const Vertex vertex = pending.back();
            pending.pop_back();
            for (auto [edge, end] = out_edges(vertex, network_); edge != end; ++edge) {
                const Vertex other = ends_[edge->idx].second;
                if (!reaches[other] && left_[reverse_[edge->idx].idx] > 0) {
                    reaches[other] = true;
                    pending.push_back(other);
                }
            }
        }
        return reaches;
    }

private:
    Network network_;
    std::vector<std::pair<Vertex, Vertex>> ends_;
    std::vector<Edge> reverse_;
    std::vector<std::int64_t> capacity_;
    std::vector<std::int64_t> left_;
};

} // namespace

std::vector<bool> minimumCut(const JointGraph& graph, const std::vector<Terms>& terms) {
    Residual residual(arcsOf(graph, terms), entryOf(terms.size()));
    residual.saturate();
    const std::vector<bool> onSinkSide = residual.verticesThatReachSink();
    std::vector<bool> isCut(terms.size());
    for (std::size_t i = 0; i < terms.size(); ++i) {
        isCut[i] = !onSinkSide[entryOf(i)] && onSinkSide[exitOf(i)];
    }
    return isCut;
}

} // namespace retrograde::partition
