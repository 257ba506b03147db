#pragma once

#include "core/autograd/runtime.h"

namespace retrograde {

/// Runs an op or a composite with autograd. `arguments` is completed with its defaults.
Tensors dispatch(Runtime& runtime, const OpDef& op, Values& arguments);

/// The Input instruction.
Tensor declareInput(Runtime& runtime, const Array& values, bool requiresGrad, const std::vector<Tensor>& copiedFrom);

/// While it lives, an op is the current one: its record is in the trace, and so is its step.
class RunningOp {
public:
    RunningOp(Runtime& runtime, Symbol name, const Values& arguments, bool inPlace);
    ~RunningOp();
    RunningOp(const RunningOp&) = delete;
    RunningOp& operator=(const RunningOp&) = delete;

    OpRecord& record() { return runtime_.trace().ops[id_]; }

private:
    Runtime& runtime_;
    OpId id_;
    Scoped<OpId> current_;
};

/// Fails unless a tensor of this type can require grad.
void checkDifferentiable(Runtime& runtime, DType dtype, const Tensor& tensor);

} // namespace retrograde
