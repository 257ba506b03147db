#pragma once

#include "core/engine/engine.h"

#include <unordered_map>

namespace retrograde {

/// Runs a stretch of a trace's ops again in float64, on other values. A tensor that the stretch does
/// not make and that was not set has the value that it had in the trace; random ops draw what they drew.
class Rerun {
public:
    /// `engine` must outlive this.
    Rerun(const Trace& trace, Engine& engine) : trace_(trace), engine_(engine) {}

    void set(TensorId tensor, const Array& values);
    /// The ops that start between two events. Throws Refusal for an opaque op or a missing value, and ModelError.
    void run(EventId after, EventId before);
    std::vector<double> valuesOf(TensorId tensor, EventId event);

private:
    Tensor lookUp(TensorId tensor, EventId event);
    Tensor load(TensorId tensor, EventId event);
    void runOp(OpId op);

    const Trace& trace_;
    Engine& engine_;
    std::unordered_map<TensorId, Tensor> tensors_;
};

} // namespace retrograde
