// Ops that build a tensor from pieces of others: cat, stack, repeat, flip, roll, tril and triu.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

/// `cat` passes over a vector of no elements, whatever the shape of the rest.
bool isSkipped(const Shape& sizes) {
    return sizes.size() == 1 && sizes[0] == 0;
}

DType joinedType(const Arguments& op) {
    const Value::List& tensors = op["tensors"].tensors();
    if (tensors.empty()) {
        throw OpError(op.schema().name + " needs at least one tensor",
                      op.schema().name == "cat" ? "ValueError" : "RuntimeError");
    }
    DType dtype = tensors.front().dtype();
    for (const Tensor& tensor : tensors) {
        dtype = promoteTypes(dtype, tensor.dtype());
    }
    return dtype;
}

void concatenate(OpCall& op) {
    const DType dtype = joinedType(op);
    Value::List parts = op["tensors"].tensors();
    std::erase_if(parts, [](const Tensor& part) { return isSkipped(part.sizes()); });
    if (parts.empty()) {
        op.output({0}, dtype);
        return;
    }
    const Shape& first = parts.front().sizes();
    const std::int64_t dim = wrapDim(op["dim"].integer(), std::ssize(first));
    Shape sizes = first;
    std::int64_t length = 0;
    bool allChannelsLast = true;
    for (const Tensor& part : parts) {
        if (part.dim() == 0) {
            refuse("tensors with no dimensions cannot be concatenated");
        }
        sizes[dim] = part.dim() == std::ssize(sizes) ? part.sizes()[dim] : 0;
        if (part.sizes() != sizes) {
            refuse("shapes {} and {} cannot be concatenated along dimension {}", shapeText(first),
                   shapeText(part.sizes()), dim);
        }
        length += sizes[dim];
        allChannelsLast = allChannelsLast && isChannelsLast(part.layout()) && !part.isContiguous();
    }
    sizes[dim] = length;
    const Array result = op.output(allChannelsLast ? channelsLast(sizes, dtype) : Layout::contiguous(sizes, dtype));
    std::int64_t start = 0;
    for (std::size_t i = 0; op.hasValues() && i < parts.size(); ++i) {
        copyInto(result.viewed(narrowed(result, dim, start, parts[i].size(dim))), parts[i].array());
        start += parts[i].size(dim);
    }
}

void concatenateDerivative(NodeCall& node) {
    const std::int64_t dim = wrapDim(node["dim"].integer(), node.grad().dim());
    std::int64_t start = 0;
    for (std::size_t i = 0; i < node.count("tensors"); ++i) {
        const Shape& sizes = node.sizes("tensors", i);
        const std::int64_t length = isSkipped(sizes) ? 0 : sizes[dim];
        if (node.needs("tensors", i)) {
            node.give("tensors", i,
                      isSkipped(sizes) ? zeros(sizes, node.grad().dtype()) : narrow(node.grad(), dim, start, length));
        }
        start += length;
    }
}

void stack(OpCall& op) {
    const DType dtype = joinedType(op);
    const Value::List& parts = op["tensors"].tensors();
    Shape sizes = parts.front().sizes();
    for (const Tensor& part : parts) {
        if (part.sizes() != sizes) {
            refuse("stack needs tensors of one shape, but got {} and {}", shapeText(sizes), shapeText(part.sizes()));
        }
    }
    const std::int64_t dim = wrapDim(op["dim"].integer(), std::ssize(sizes) + 1);
    sizes.insert(sizes.begin() + dim, std::ssize(parts));
    const Array result = op.output(sizes, dtype);
    for (std::int64_t i = 0; op.hasValues() && i < std::ssize(parts); ++i) {
        copyInto(result.viewed(selected(result, dim, i)), parts[i].array());
    }
}

void stackDerivative(NodeCall& node) {
    for (std::size_t i = 0; i < node.count("tensors"); ++i) {
        if (node.needs("tensors", i)) {
            node.give("tensors", i, aten("select.int", node.grad(), node["dim"], i));
        }
    }
}

Tensor joinedAtRank(const Arguments& op, std::int64_t rank, bool alongColumns) {
    joinedType(op);
    Value::List parts = op["tensors"].tensors();
    for (Tensor& part : parts) {
        part = part.dim() == 0 ? reshape(part, Shape(rank, 1)) : part;
        part = part.dim() < rank ? unsqueeze(part, 0) : part;
    }
    return aten("cat", parts, alongColumns && parts.front().dim() > 1 ? 1 : 0);
}

void defineJoins(Registry& registry) {
    registry.op("cat(Tensor[] tensors, int dim=0)")
        .forward(concatenate)
        .node("CatBackward0", {"tensors"})
        .derivative(concatenateDerivative)
        .tag(kFusesInputs)
        .spelled(kFunction)
        .sample(arguments("[real(2,1), real(0), real(2,3)], -1"));
    registry.op("stack(Tensor[] tensors, int dim=0)")
        .forward(stack)
        .node("StackBackward0", {"tensors"})
        .derivative(stackDerivative)
        .spelled(kFunction)
        .sample(arguments("[real(2,3), real(2,3)], 1"))
        .sample(arguments("[real(), real()]"));
    registry.op("hstack(Tensor[] tensors)")
        .composite([](const Arguments& op) { return joinedAtRank(op, 1, true); })
        .sample(arguments("[real(2,1), real(2,3)]"));
    registry.op("vstack(Tensor[] tensors)")
        .composite([](const Arguments& op) { return joinedAtRank(op, 2, false); })
        .sample(arguments("[real(3), real(2,3)]"));
}

void repeat(OpCall& op) {
    const Array self = op.array("self");
    const Shape repeats = op["repeats"].shape();
    const std::int64_t leading = std::ssize(repeats) - self.dim();
    if (leading < 0) {
        refuse("repeat needs a count for each dimension of {}, but got {}", shapeText(self.sizes), shapeText(repeats));
    }
    // Each dimension becomes two: the copy, and the position within it.
    Layout tiled{{}, {}, self.offset, self.dtype};
    Shape sizes;
    for (std::int64_t d = 0; d < std::ssize(repeats); ++d) {
        const std::int64_t size = d < leading ? 1 : self.sizes[d - leading];
        tiled.sizes.insert(tiled.sizes.end(), {repeats[d], size});
        tiled.strides.insert(tiled.strides.end(), {0, d < leading ? 0 : self.strides[d - leading]});
        sizes.push_back(numel({repeats[d], size}));
    }
    const Array result = op.output(sizes, self.dtype);
    if (op.hasValues()) {
        copyInto(result.viewed(Layout::contiguous(tiled.sizes, self.dtype)), self.viewed(tiled));
    }
}

Tensor repeatGradient(Node n) {
    const Shape& sizes = n.sizes("self");
    const Shape repeats = n["repeats"].shape();
    if (contains(repeats, 0)) {
        return zeros(sizes, n.grad().dtype());
    }
    Tensor gradient = n.grad();
    while (gradient.dim() > std::ssize(sizes)) {
        gradient = sum(gradient, {0});
    }
    Shape tiled;
    Shape copies;
    for (std::size_t d = 0; d < sizes.size(); ++d) {
        if (const std::int64_t count = repeats[repeats.size() - sizes.size() + d]; count != 1) {
            copies.push_back(std::ssize(tiled));
            tiled.push_back(count);
        }
        tiled.push_back(sizes[d]);
    }
    return copies.empty() ? gradient : sum(reshape(gradient, tiled), copies);
}

Tensor tile(const Arguments& op) {
    Shape repeats = op["dims"].shape();
    repeats.insert(repeats.begin(), std::max<std::int64_t>(op.tensor("self").dim() - std::ssize(repeats), 0), 1);
    return aten("repeat", op["self"], repeats);
}

Tensor repeatEach(const Arguments& op) {
    const Tensor input = op["dim"].isNone() ? aten("flatten.using_ints", op["self"]) : op.tensor("self");
    const std::int64_t dim = wrapDim(op["dim"].isNone() ? 0 : op["dim"].integer(), input.dim());
    if (op["repeats"].isTensor()) {
        const Tensor& given = op.tensor("repeats");
        const Tensor counts = given.numel() == 1 ? expand(reshape(given, {1}), {input.size(dim)}) : given;
        if (counts.sizes() != Shape{input.size(dim)}) {
            refuse("repeats of shape {} do not fit a dimension of size {}", shapeText(counts.sizes()), input.size(dim));
        }
        return aten("index_select", input, dim, aten("repeat_interleave.Tensor", counts, op["output_size"]));
    }
    Shape sizes = input.sizes();
    if (sizes.empty() || op["repeats"].integer() < 0) {
        refuse("cannot repeat a tensor of shape {} {} times", shapeText(sizes), op["repeats"].integer());
    }
    sizes.insert(sizes.begin() + dim + 1, op["repeats"].integer());
    return aten("flatten.using_ints", aten("clone", expand(unsqueeze(input, dim + 1), sizes), "contiguous_format"), dim,
                dim + 1);
}

void repeatPositions(OpCall& op) {
    if (!op.hasValues() && !op["output_size"].isNone()) {
        op.output({op["output_size"].integer()}, DType::Int64);
        return;
    }
    requireValues(op);
    const std::vector<std::int64_t> counts = op.array("repeats").toIntegers();
    std::int64_t total = 0;
    for (const std::int64_t count : counts) {
        if (count < 0 || count > INT64_MAX - total) {
            refuse("cannot repeat an element {} times", count);
        }
        total += count;
    }
    auto* next = op.output({total}, DType::Int64).mutableData<std::int64_t>();
    for (std::int64_t i = 0; i < std::ssize(counts); ++i) {
        next = std::fill_n(next, counts[i], i);
    }
}

void defineRepeats(Registry& registry) {
    registry.op("repeat(Tensor self, SymInt[] repeats)")
        .forward(repeat)
        .node("RepeatBackward0", {"self"})
        .derivative(selfFormula(repeatGradient))
        .spelled(kMethod)
        .sample(arguments("real(2,2), [2, 1, 2]"));
    registry.op("tile(Tensor self, SymInt[] dims)").composite(tile).sample(arguments("real(2,2), [2]"));
    registry
        .op("repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, SymInt? output_size=None)")
        .composite(repeatEach)
        .sample(arguments("real(3,2), longs(2,0,1), 0"));
    registry.op("repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? output_size=None)")
        .composite(repeatEach)
        .sample(arguments("real(2,2), 2, 1"));
    registry.op("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)")
        .forward(repeatPositions)
        .sample(arguments("longs(2,0,1)"));
}

void flip(OpCall& op) {
    const Array self = op.array("self");
    // A negative stride is fine for reading, though no tensor may have one.
    Layout reversed = self;
    for (const std::int64_t dim : wrapDims(op["dims"].shape(), self.dim())) {
        if (self.dim() > 0 && self.numel() > 0) {
            reversed.offset += (self.sizes[dim] - 1) * self.strides[dim];
            reversed.strides[dim] = -self.strides[dim];
        }
    }
    copiedOutput(op, self.denseLike(), self.viewed(reversed));
}

Array rolled(const Array& source, std::int64_t dim, std::int64_t shift) {
    const std::int64_t size = source.sizes[dim];
    const std::int64_t wrapped = (shift % size + size) % size;
    Array result = Array::empty(source.sizes, source.dtype);
    copyInto(result.viewed(narrowed(result, dim, 0, wrapped)),
             source.viewed(narrowed(source, dim, size - wrapped, wrapped)));
    copyInto(result.viewed(narrowed(result, dim, wrapped, size - wrapped)),
             source.viewed(narrowed(source, dim, 0, size - wrapped)));
    return result;
}

void roll(OpCall& op) {
    Array current = op.array("self");
    const Layout layout = Layout::contiguous(current.sizes, current.dtype);
    const Shape shifts = op["shifts"].shape();
    Shape dims = op["dims"].shape();
    if (shifts.size() != std::max<std::size_t>(dims.size(), 1)) {
        refuse("roll needs one shift for each dimension, but got {} for {}", shapeText(shifts), shapeText(dims));
    }
    if (dims.empty()) {
        const Array packed = current.packed();
        current = packed.viewed({{layout.numel()}, {1}, packed.offset, layout.dtype});
        dims = {0};
    }
    for (std::size_t i = 0; i < dims.size(); ++i) {
        if (current.size(dims[i]) > 0 && op.hasValues()) {
            current = rolled(current, wrapDim(dims[i], current.dim()), shifts[i]);
        }
    }
    op.setOutput(current.viewed(layout));
}

Tensor unrolledGradient(Node n) {
    Shape shifts = n["shifts"].shape();
    std::transform(shifts.begin(), shifts.end(), shifts.begin(), std::negate<>());
    return aten("roll", n.grad(), shifts, n["dims"]);
}

template <bool Upper>
void triangle(OpCall& op) {
    const Array self = op.array("self");
    if (self.dim() < 2) {
        refuse("{} needs a matrix or a batch of them, but the shape is {}", op.schema().name, shapeText(self.sizes));
    }
    const Array result = copiedOutput(op, Layout::contiguous(self.sizes, self.dtype), self);
    const std::int64_t rows = self.size(-2);
    const std::int64_t columns = self.size(-1);
    const std::int64_t diagonal = std::clamp(op["diagonal"].integer(), -rows, columns);
    const std::int64_t width = heldSize(self.dtype);
    for (std::int64_t row = 0; op.hasValues() && row * columns < result.numel(); ++row) {
        std::byte* line = result.buffer->data() + row * columns * width;
        const std::int64_t edge = std::clamp<std::int64_t>(row % rows + diagonal + (Upper ? 0 : 1), 0, columns);
        std::fill(line + (Upper ? 0 : edge) * width, line + (Upper ? edge : columns) * width, std::byte{0});
    }
}

void defineRearrangements(Registry& registry) {
    registry.op("flip(Tensor self, int[] dims)")
        .forward(flip)
        .node("FlipBackward0", {"self"})
        .derivative(selfFormula([](Node n) { return aten("flip", n.grad(), n["dims"]); }))
        .spelled(kMethod)
        .sample(arguments("real(2,3,2), [0, -2]"));
    registry.op("roll(Tensor self, SymInt[1] shifts, int[1] dims=[])")
        .forward(roll)
        .node("RollBackward0", {"self"})
        .derivative(selfFormula(unrolledGradient))
        .spelled(kMethod)
        .sample(arguments("real(2,3), [1, -4], [0, 1]"))
        .sample(arguments("real(2,3), [2]"));
    registry.op("tril(Tensor self, SymInt diagonal=0)")
        .forward(triangle<false>)
        .alsoInPlace("tril_")
        .node("TrilBackward0", {"self"})
        .derivative(selfFormula([](Node n) { return aten("tril", n.grad(), n["diagonal"]); }))
        .spelled(kMethod)
        .sample(arguments("real(2,3,2), -1"));
    registry.op("triu(Tensor self, SymInt diagonal=0)")
        .forward(triangle<true>)
        .alsoInPlace("triu_")
        .node("TriuBackward0", {"self"})
        .derivative(selfFormula([](Node n) { return aten("triu", n.grad(), n["diagonal"]); }))
        .tag(kCheap)
        .spelled(kMethod)
        .sample(arguments("real(3,3), 1"));
}

} // namespace

void defineJoiningOps(Registry& registry) {
    defineJoins(registry);
    defineRepeats(registry);
    defineRearrangements(registry);
}

} // namespace retrograde::ops
