#pragma once

#include "core/analysis/findings/cut.h"
#include "core/trace/trace.h"

#include <optional>

namespace retrograde {

/// Which values went into which, whether or not autograd followed them. A vertex is a tensor between
/// two writes. Parameter updates and running statistics are left out: they link everything to everything.
class ValueFlow {
public:
    explicit ValueFlow(const Trace& trace);

    /// The cuts that leave a root with no graph, the likeliest culprit first, one for each line.
    std::vector<Cut> cutsBefore(TensorId root, EventId event) const;

    /// How the values of tensors reach the roots of some backward calls.
    class Routes {
    public:
        /// Nothing if the value does not reach a root, and a cut of kind None if it does so uncut.
        /// Of several routes, one that stays floating comes first, then the one with the fewest cuts.
        std::optional<Cut> cutFrom(TensorId tensor) const;
        /// The call at whose root that route ends.
        CallId callFrom(TensorId tensor) const;

    private:
        friend class ValueFlow;
        struct Route {
            std::uint32_t cost = UINT32_MAX;
            Id<struct CutTag> cut;
            CallId call;
        };
        const Route* routeFrom(TensorId tensor) const;

        const ValueFlow* flow_ = nullptr;
        std::vector<Route> routes_;
    };
    Routes routesTo(const std::vector<CallId>& calls) const;

private:
    class Builder;
    using VertexId = Id<struct VertexTag>;
    using CutId = Id<struct CutTag>;

    struct Link {
        VertexId source;
        CutId cut;
    };
    /// Vertices are in the order of the run, and links lead to earlier ones.
    struct Vertex {
        TensorId tensor;
        EventId event;
        Range links;
        bool requiresGrad = false;
        bool discrete = false;
    };

    std::span<const Link> linksOf(VertexId vertex) const;
    VertexId vertexAt(TensorId tensor, EventId event) const;

    const Trace& trace_;
    Table<VertexId, Vertex> vertices_;
    std::vector<Link> links_;
    Table<CutId, Cut> cuts_;
    GroupIndex<TensorId, VertexId> verticesByTensor_;
};

} // namespace retrograde
