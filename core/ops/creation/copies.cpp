// Copies, casts and fills.

#include "core/ops/creation/options.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

namespace retrograde::ops {
namespace {

/// Shares the source's memory when the copy would hold the same bytes in the same places.
void outputCopy(OpCall& op, const Layout& layout, const Array& source) {
    if (op.hasValues() && layout == source.layout() &&
        source.buffer->bytes() == layout.numel() * heldSize(layout.dtype)) {
        op.setOutput(source);
    } else {
        copiedOutput(op, layout, source);
    }
}

void clone(OpCall& op) {
    const Array self = op.array("self");
    outputCopy(op, formatted(self, op["memory_format"], self.dtype), self);
}

void cast(OpCall& op) {
    const Array self = op.array("self");
    outputCopy(op, formatted(self, op["memory_format"], dtypeOr(op, self.dtype)), self);
}

void copy(OpCall& op) {
    const Layout& self = op.tensor("self").layout();
    const Array source = op.array("src");
    if (!isExpandableTo(source.sizes, self.sizes)) {
        refuse("a tensor of shape {} cannot be copied into one of shape {}", shapeText(source.sizes),
               shapeText(self.sizes));
    }
    outputCopy(op, self.denseLike(), source);
}

void fillWithNumber(OpCall& op) {
    const Layout& self = op.tensor("self").layout();
    requireFits(op["value"], self.dtype);
    copiedOutput(op, self.denseLike(), numberArray(op["value"]));
}

void fillWithTensor(OpCall& op) {
    const Array value = op.array("value");
    if (value.dim() != 0) {
        refuse("fill_ needs a value with no dimensions, but its shape is {}", shapeText(value.sizes));
    }
    copiedOutput(op, op.tensor("self").layout().denseLike(), value);
}

Tensor summedGradient(Node n) {
    return aten("sum", n.grad());
}

void defineCopies(Registry& registry) {
    registry.op("clone(Tensor self, *, MemoryFormat? memory_format=None)")
        .forward(clone)
        .node("CloneBackward0", {"self"})
        .derivative(selfFormula(sameGradient))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3,1,2), 'channels_last'"));
    registry
        .op(withOptions("_to_copy(Tensor self, *, ", ", bool non_blocking=False, MemoryFormat? memory_format=None)"))
        .forward(cast)
        .node("ToCopyBackward0", {"self"})
        .derivative(selfFormula([](Node n) { return to(n.grad(), n.layout("self").dtype); }))
        .tag(kPointwise)
        .spelled(kOverload.withIdiom(Spelling::Idiom::Cast))
        .sample(arguments("real(2,3), float64"))
        .sample(arguments("real(2,3), int32"));
    const auto copyDerivative =
        formulas({{"self", zeroGradient}, {"src", [](Node n) { return to(n.grad(), n.layout("src").dtype); }}});
    registry.op("copy_(Tensor self, Tensor src, bool non_blocking=False)")
        .forward(copy)
        .writesSelf("copy")
        .node("CopyBackwards", {"self", "src"})
        .derivative(copyDerivative)
        .tag(kPointwise | kOverwritesSelf | kNotCheap | kCopiesSource)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"));
    registry.op("copy(Tensor self, Tensor src, bool non_blocking=False)")
        .forward(copy)
        .node("NotImplemented", {"self", "src"})
        .tag(kPointwise | kNotCheap)
        .spelled(kMethod)
        .sample(arguments("index<4>(2,3), index<4>(3)"));
    registry.op("diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1)")
        .forward([](OpCall& op) {
            const Array self = op.array("self");
            const Layout part = diagonalOf(self, op["offset"].integer(), op["dim1"].integer(), op["dim2"].integer());
            copiedOutput(op, Layout::contiguous(part.sizes, part.dtype), self.viewed(part));
        })
        .node("DiagonalBackward0_copy", {"self"})
        .derivative(selfFormula([](Node n) {
            return aten("diagonal_backward", n.grad(), n.sizes("self"), n["offset"], n["dim1"], n["dim2"]);
        }))
        .sample(arguments("real(2,3)"));
}

void defineFills(Registry& registry) {
    constexpr std::uint32_t kFill = kPointwise | kAllowsOverlap | kOverwritesSelf;
    registry.op("fill.Scalar(Tensor self, Scalar value)")
        .forward(fillWithNumber)
        .node("FillBackward0", {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kPointwise | kNotCheap)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 2"));
    registry.op("fill.Tensor(Tensor self, Tensor value)")
        .forward(fillWithTensor)
        .node("FillBackward1", {"self", "value"})
        .derivative(formulas({{"self", zeroGradient}, {"value", summedGradient}}))
        .tag(kPointwise | kNotCheap)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real()"));
    registry.op("fill_.Scalar(Tensor self, Scalar value)")
        .forward(fillWithNumber)
        .writesSelf("fill.Scalar")
        .node("FillBackward2", {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kFill | kNotCheap | kReadsOneValue)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 2"));
    registry.op("fill_.Tensor(Tensor self, Tensor value)")
        .forward(fillWithTensor)
        .writesSelf("fill.Tensor")
        .node("FillBackward3", {"self", "value"})
        .derivative(formulas({{"self", zeroGradient}, {"value", summedGradient}}))
        .tag(kPointwise | kOverwritesSelf | kNotCheap |
             kReadsOneValue) // It is a copy, so unlike the others it refuses overlap.
        .spelled(kMethod)
        .sample(arguments("real(2,3), real()"));
    registry.op("zero_(Tensor self)")
        .forward([](OpCall& op) { zeroedOutput(op, op.tensor("self").layout().denseLike()); })
        .writesSelf("zeros_like")
        .node("ZeroBackward0", {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kFill | kNotCheap)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"));
    registry.op("fill_diagonal_(Tensor self, Scalar fill_value, bool wrap=False)")
        .composite([](const Arguments& op) {
            const Tensor& self = op.tensor("self");
            if (self.dim() != 2 || op["wrap"].boolean()) {
                throw Unsupported("fill_diagonal_ is supported only on matrices, without wrap");
            }
            const Layout part = diagonalOf(self.layout(), 0, 0, 1);
            aten("fill_.Scalar", aten("as_strided", self, part.sizes, part.strides), op["fill_value"]);
            return self;
        })
        .sample(arguments("real(2,3), 5"));
}

/// Every tensor lives on the CPU here, so only the type and the memory format can call for a copy.
Tensor converted(const Arguments& op, DType dtype) {
    const Tensor& self = op.tensor("self");
    const Value& format = op["memory_format"];
    bool fits = true;
    if (!format.isNone() && !format.string().starts_with("preserve")) {
        const bool isLast = isChannelsLast(self.layout());
        fits = format.string().starts_with("channels_last") ? isLast : !isLast || self.isContiguous();
    }
    if (dtype == self.dtype() && fits && !op["copy"].boolean()) {
        return self;
    }
    return aten("_to_copy", self, dtype, kNone, kNone, kNone, false, format);
}

void defineConversions(Registry& registry) {
    const std::string rest = ", bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None)";
    const auto toDType = [](const Arguments& op) { return converted(op, dtypeOr(op, op.tensor("self").dtype())); };
    registry.op("to.dtype(Tensor self, ScalarType dtype" + rest)
        .composite(toDType)
        .sample(arguments("real(2,3), float64"));
    registry.op("to.device(Tensor self, Device device, ScalarType dtype" + rest)
        .composite(toDType)
        .sample(arguments("real(2,3), 'cpu', float64, False, True"));
    registry.op(withOptions("to.dtype_layout(Tensor self, *, ", rest))
        .composite(toDType)
        .sample(arguments("real(2,3), int64"));
    registry.op("to.other(Tensor self, Tensor other" + rest)
        .composite([](const Arguments& op) { return converted(op, op.tensor("other").dtype()); })
        .sample(arguments("real(2,3), mask(1)"));
    registry.op("type_as(Tensor self, Tensor other)")
        .composite([](const Arguments& op) { return to(op.tensor("self"), op.tensor("other").dtype()); })
        .sample(arguments("mask(2,3), real(1)"));
}

} // namespace

void defineCopyOps(Registry& registry) {
    defineCopies(registry);
    defineFills(registry);
    defineConversions(registry);
    // The number itself leaves through Opcode::ReadValue.
    registry.op("_local_scalar_dense(Tensor self)").forward([](OpCall& op) {
        if (op.tensor("self").numel() != 1) {
            refuse("a tensor of {} elements cannot be converted to a number", op.tensor("self").numel());
        }
    });
}

} // namespace retrograde::ops
