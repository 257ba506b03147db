#pragma once

#include "core/engine/engine.h"
#include "core/program/compilation.h"

#include <unordered_map>

namespace retrograde {

/// Runs the graphs of a region by themselves, in an engine of their own. What an op cannot compute is a shape alone.
class GraphRun {
public:
    enum class Precision : std::uint8_t { AsGiven, Float64 };
    using Values = Table<Register, Tensor>;
    /// Results that are given, and not computed.
    using Given = std::unordered_map<const GraphOp*, Array>;

    GraphRun(const EngineOptions& options, Precision precision) : engine_(options), precision_(precision) {}

    Tensor input(const Array& values, bool requiresGrad = false);
    /// `inputs` are in the order of the graph's.
    Values run(const CompiledGraph& graph, const std::vector<Tensor>& inputs, const Given& given);

    Engine& engine() { return engine_; }
    /// The first op that the engine lacks or refuses. No gradient goes through such an op.
    Symbol lacking() const { return lacking_; }

private:
    DType widened(DType dtype) const;
    Tensors runOp(const CompiledGraph& graph, const GraphOp& op, const Values& values);

    Engine engine_;
    Precision precision_;
    Symbol lacking_;
};

} // namespace retrograde
