#include "core/analysis/findings/value_flow.h"

#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

namespace retrograde {
namespace {

// A route costs the sum of these, so that any floating route beats any discrete one, and fewer cuts beat
// more. A cut in a Function's body is cheap: a reentrant checkpoint mends its own by running the body again.
constexpr std::uint32_t kBodyCutCost = 1;
constexpr std::uint32_t kCutCost = 1U << 10;
constexpr std::uint32_t kDiscreteCost = 1U << 30;

} // namespace

std::span<const ValueFlow::Link> ValueFlow::linksOf(VertexId vertex) const {
    return std::span(links_).subspan(vertices_[vertex].links.first, vertices_[vertex].links.count);
}

ValueFlow::VertexId ValueFlow::vertexAt(TensorId tensor, EventId event) const {
    VertexId found;
    for (const TensorId holder : {tensor, baseOf(trace_, tensor)}) {
        const auto all = verticesByTensor_[holder];
        const auto after =
            std::partition_point(all.begin(), all.end(), [&](VertexId id) { return vertices_[id].event <= event; });
        if (after != all.begin() && (!found || *(after - 1) > found)) {
            found = *(after - 1);
        }
    }
    return found;
}

std::vector<Cut> ValueFlow::cutsBefore(TensorId root, EventId event) const {
    const VertexId start = vertexAt(root, event);
    if (!start) {
        return {};
    }
    // Breadth first, and through discrete values only when the floating ones are exhausted.
    std::vector<Cut> found;
    std::unordered_set<VertexId> seen{start};
    std::unordered_set<StackId> places;
    std::deque<VertexId> floating{start};
    std::deque<VertexId> discrete;
    for (bool pastDiscrete = false; !floating.empty() || !discrete.empty();) {
        if (floating.empty()) {
            floating.swap(discrete);
            pastDiscrete = true;
        }
        const VertexId vertex = floating.front();
        floating.pop_front();
        for (const Link& link : linksOf(vertex)) {
            if (link.cut && places.insert(trace_.sources().userFrame(cuts_[link.cut].stack)).second) {
                found.push_back(cuts_[link.cut]);
            } else if (!vertices_[link.source].requiresGrad && seen.insert(link.source).second) {
                (vertices_[link.source].discrete && !pastDiscrete ? discrete : floating).push_back(link.source);
            }
        }
    }
    // Freezing part of a model is usually meant.
    std::stable_partition(found.begin(), found.end(), [](const Cut& cut) { return cut.kind != CutKind::Frozen; });
    return found;
}

ValueFlow::Routes ValueFlow::routesTo(const std::vector<CallId>& calls) const {
    Routes result;
    result.flow_ = this;
    std::vector<Routes::Route>& routes = result.routes_;
    routes.resize(vertices_.size());
    for (const CallId call : calls) {
        for (const TensorId root : trace_.calls[call].roots) {
            if (const VertexId vertex = root ? vertexAt(root, trace_.calls[call].start) : VertexId()) {
                routes[vertex.index] = {0, {}, call};
            }
        }
    }
    for (std::size_t index = vertices_.size(); index-- > 0;) {
        Routes::Route onward = routes[index];
        if (!onward.call) {
            continue;
        }
        onward.cost |= vertices_[VertexId(index)].discrete ? kDiscreteCost : 0;
        for (const Link& link : linksOf(VertexId(index))) {
            Routes::Route route = onward;
            if (link.cut) {
                const bool inBody = cuts_[link.cut].kind == CutKind::FunctionBody;
                route.cost += route.cost % kDiscreteCost < kDiscreteCost / 2 ? (inBody ? kBodyCutCost : kCutCost) : 0;
                route.cut = inBody && route.cut ? route.cut : link.cut;
            }
            // Of equal routes the earliest wins, as the sweep runs backwards.
            if (route.cost <= routes[link.source.index].cost) {
                routes[link.source.index] = route;
            }
        }
    }
    return result;
}

const ValueFlow::Routes::Route* ValueFlow::Routes::routeFrom(TensorId tensor) const {
    const Route* best = nullptr;
    for (const VertexId vertex : flow_->verticesByTensor_[tensor]) {
        const Route& route = routes_[vertex.index];
        if (route.call && flow_->vertices_[vertex].requiresGrad && (best == nullptr || route.cost < best->cost)) {
            best = &route;
        }
    }
    return best;
}

std::optional<Cut> ValueFlow::Routes::cutFrom(TensorId tensor) const {
    const Route* route = routeFrom(tensor);
    if (route == nullptr) {
        return std::nullopt;
    }
    return route->cut ? flow_->cuts_[route->cut] : Cut();
}

CallId ValueFlow::Routes::callFrom(TensorId tensor) const {
    const Route* route = routeFrom(tensor);
    return route != nullptr ? route->call : CallId();
}

} // namespace retrograde
