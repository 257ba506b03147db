#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

namespace retrograde::nn {
namespace {

/// The names of a product's two factors and the number of dimensions that each must have.
struct Factors {
    const char* left;
    Int leftRank;
    const char* right;
    Int rightRank;
};

/// Checks the factors and returns them as matrices, or as batches of matrices.
std::pair<Array, Array> matricesOf(const OpCall& op, const Factors& factors) {
    const std::string& name = op.schema().name;
    require(commonType(op, {factors.left, factors.right}) != DType::Bool, "{} is not implemented for bool", name);
    Array a = op.array(factors.left);
    Array b = op.array(factors.right);
    require(a.dim() == factors.leftRank && b.dim() == factors.rightRank,
            "{} needs a {}-D and a {}-D tensor, but got shapes {} and {}", name, factors.leftRank, factors.rightRank,
            a.sizes, b.sizes);
    const Int inner = b.sizes[b.dim() == 3 ? 1 : 0];
    require(a.sizes.back() == inner,
            "{}: shapes {} and {} cannot be multiplied, since the inner sizes {} and {} differ", name, a.sizes, b.sizes,
            a.sizes.back(), inner);
    require(a.dim() < 3 || a.sizes[0] == b.sizes[0], "{}: shapes {} and {} have different batch sizes", name, a.sizes,
            b.sizes);
    if (a.dim() == 1) {
        a.sizes.insert(a.sizes.begin(), 1);
        a.strides.insert(a.strides.begin(), 0);
    }
    if (b.dim() == 1) {
        b.sizes.push_back(1);
        b.strides.push_back(0);
    }
    return {a, b};
}

/// With `adds`, the op is beta * self + alpha * product.
void multiply(OpCall& op, const Factors& factors, bool adds) {
    const auto [a, b] = matricesOf(op, factors);
    const Shape matrixSizes = joined(leading(a.sizes, a.dim() - 1), {b.sizes.back()});
    const Shape sizes = leading(matrixSizes, factors.rightRank == 1 ? factors.leftRank - 1 : a.dim());
    const double beta = adds ? op["beta"].real() : 0;
    if (adds) {
        commonType(op, {factors.left, "self"});
        require(isExpandableTo(op.tensor("self").sizes(), sizes),
                "{}: shape {} cannot be added to a product of shape {}", op.schema().name, op.tensor("self").sizes(),
                sizes);
    }
    const Array result = op.output(sizes, a.dtype);
    if (op.hasValues()) {
        if (beta != 0) {
            copyInto(result, op.array("self"));
        }
        multiplyMatrices(adds ? op["alpha"].real() : 1, a, b, beta, reshaped(result, matrixSizes));
    }
}

auto product(Factors factors) {
    return [factors](OpCall& op) { multiply(op, factors, false); };
}

auto productPlusSelf(Factors factors) {
    return [factors](OpCall& op) { multiply(op, factors, true); };
}

Tensor t(const Tensor& x) {
    return aten("t", x);
}

Tensor mm(const Tensor& a, const Tensor& b) {
    return aten("mm", a, b);
}

bool isColumnMajor(const Layout& layout) {
    return layout.strides[0] == 1 && layout.strides[1] == layout.sizes[0];
}

// A transposed factor gets a transposed gradient, so that a weight's gradient comes out contiguous.
Tensor leftGradient(const NodeCall& node, const char* left, const char* right) {
    const Tensor other = node.saved(right);
    return isColumnMajor(node.layout(left)) ? t(mm(other, t(node.grad()))) : mm(node.grad(), t(other));
}

Tensor rightGradient(const NodeCall& node, const char* left, const char* right) {
    const Tensor other = node.saved(left);
    return isColumnMajor(node.layout(right)) ? t(mm(t(node.grad()), other)) : mm(t(other), node.grad());
}

void giveScaled(NodeCall& node, const char* input, const Tensor& gradient) {
    node.give(input, scaled(gradient, node["alpha"].real()));
}

void giveAddend(NodeCall& node) {
    if (node.needs("self")) {
        node.give("self", scaled(node.grad(), node["beta"].real()));
    }
}

void giveBatches(NodeCall& node, const std::function<Tensor()>& gradOfBatch) {
    if (node.needs("batch1")) {
        giveScaled(node, "batch1", aten("bmm", gradOfBatch(), transposed(node.saved("batch2"))));
    }
    if (node.needs("batch2")) {
        giveScaled(node, "batch2", aten("bmm", transposed(node.saved("batch1")), gradOfBatch()));
    }
    giveAddend(node);
}

void defineMatrixOps(Registry& registry) {
    registry.op("mm(Tensor self, Tensor mat2)")
        .forward(product({"self", 2, "mat2", 2}))
        .node("MmBackward0", {"self", "mat2"})
        .saves("mat2", {"self"})
        .saves("self", {"mat2"})
        .derivative([](NodeCall& node) {
            if (node.needs("mat2")) {
                node.give("mat2", rightGradient(node, "self", "mat2"));
            }
            if (node.needs("self")) {
                node.give("self", leftGradient(node, "self", "mat2"));
            }
        })
        .heavy(Arithmetic::Product)
        .spelled(kFunction.withOperator("@"))
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({3, 4})}; });

    registry.op("addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1)")
        .forward(productPlusSelf({"mat1", 2, "mat2", 2}))
        .alsoInPlace("addmm_")
        .node("AddmmBackward0", {"self", "mat1", "mat2"})
        .saves("mat1", {"mat2"})
        .saves("mat2", {"mat1"})
        .derivative([](NodeCall& node) {
            if (node.needs("mat1")) {
                giveScaled(node, "mat1", leftGradient(node, "mat1", "mat2"));
            }
            if (node.needs("mat2")) {
                giveScaled(node, "mat2", rightGradient(node, "mat1", "mat2"));
            }
            giveAddend(node);
        })
        .heavy(Arithmetic::AddedProduct)
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 4}), s.tensor({2, 3}), s.tensor({3, 4}), 0.5, 2}; });
}

void addBatchProducts(OpCall& op) {
    const auto [a, b] = matricesOf(op, {"batch1", 3, "batch2", 3});
    const Shape sizes{a.sizes[1], b.sizes[2]};
    require(isExpandableTo(op.tensor("self").sizes(), sizes),
            "addbmm: shape {} cannot be added to a product of shape {}", op.tensor("self").sizes(), sizes);
    const Array result = op.output(sizes, commonType(op, {"batch1", "self"}));
    if (op.hasValues()) {
        const Int inner = a.sizes[0] * a.sizes[2];
        copyInto(result, op.array("self"));
        multiplyMatrices(op["alpha"].real(), reshaped(permuted(a, {1, 0, 2}), {sizes[0], inner}),
                         reshaped(b, {inner, sizes[1]}), op["beta"].real(), result);
    }
}

void defineBatchOps(Registry& registry) {
    registry.op("bmm(Tensor self, Tensor mat2)")
        .forward(product({"self", 3, "mat2", 3}))
        .node("BmmBackward0", {"self", "mat2"})
        .saves("mat2", {"self"})
        .saves("self", {"mat2"})
        .derivative([](NodeCall& node) {
            if (node.needs("mat2")) {
                node.give("mat2", aten("bmm", transposed(node.saved("self")), node.grad()));
            }
            if (node.needs("self")) {
                node.give("self", aten("bmm", node.grad(), transposed(node.saved("mat2"))));
            }
        })
        .heavy(Arithmetic::Product)
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 2, 3}), s.tensor({2, 3, 4})}; });

    registry.op("baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)")
        .forward(productPlusSelf({"batch1", 3, "batch2", 3}))
        .alsoInPlace("baddbmm_")
        .node("BaddbmmBackward0", {"self", "batch1", "batch2"})
        .saves("batch1", {"batch2"})
        .saves("batch2", {"batch1"})
        .derivative([](NodeCall& node) { giveBatches(node, [&] { return node.grad(); }); })
        .heavy(Arithmetic::AddedProduct)
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values {
            return {s.tensor({2, 2, 4}), s.tensor({2, 2, 3}), s.tensor({2, 3, 4}), 0.5, 2};
        });

    registry.op("addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1)")
        .forward(addBatchProducts)
        .alsoInPlace("addbmm_")
        .node("AddbmmBackward0", {"self", "batch1", "batch2"})
        .saves("batch1", {"batch2"})
        .saves("batch2", {"batch1"})
        .derivative([](NodeCall& node) {
            const Shape sizes = joined({node.sizes("batch1")[0]}, node.grad().sizes());
            giveBatches(node, [&] { return aten("expand", unsqueeze(node.grad(), 0), sizes); });
        })
        .heavy(Arithmetic::AddedProduct)
        .sample(
            [](Sampler& s) -> Values { return {s.tensor({2, 4}), s.tensor({2, 2, 3}), s.tensor({2, 3, 4}), 0.5, 2}; });
}

void defineDot(Registry& registry, const char* name, const char* nodeName, const char* other) {
    registry.op(fmt::format("{}(Tensor self, Tensor {})", name, other))
        .forward(product({"self", 1, other, 1}))
        .node(nodeName, {"self", other})
        .saves("self", {other})
        .saves(other, {"self"})
        .derivative([other](NodeCall& node) {
            if (node.needs("self")) {
                node.give("self", node.grad() * node.saved(other));
            }
            if (node.needs(other)) {
                node.give(other, node.grad() * node.saved("self"));
            }
        })
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({3}), s.tensor({3})}; });
}

void addOuterProduct(OpCall& op) {
    const Array u = op.array("vec1");
    const Array v = op.array("vec2");
    require(u.dim() == 1 && v.dim() == 1, "addr needs two vectors, but got shapes {} and {}", u.sizes, v.sizes);
    const Shape sizes{u.numel(), v.numel()};
    require(isExpandableTo(op.tensor("self").sizes(), sizes), "addr: shape {} cannot be added to a product of shape {}",
            op.tensor("self").sizes(), sizes);
    const DType dtype = resultType({op.tensor("self"), op.tensor("vec1"), op.tensor("vec2")});
    if (dtype == DType::Bool) {
        throw Unsupported("addr on bool tensors");
    }
    const Array result = op.output(sizes, dtype);
    if (op.hasValues()) {
        copyInto(result, op.array("self"));
        multiplyMatrices(op["alpha"].real(), reshaped(u.packed(dtype), {sizes[0], 1}),
                         reshaped(v.packed(dtype), {1, sizes[1]}), op["beta"].real(), result);
    }
}

void defineVectorOps(Registry& registry) {
    defineDot(registry, "dot", "DotBackward0", "tensor");
    defineDot(registry, "vdot", "VdotBackward0", "other");

    registry.op("mv(Tensor self, Tensor vec)")
        .forward(product({"self", 2, "vec", 1}))
        .node("MvBackward0", {"self", "vec"})
        .saves("self", {"vec"})
        .saves("vec", {"self"})
        .derivative([](NodeCall& node) {
            if (node.needs("self")) {
                node.give("self", aten("outer", node.grad(), node.saved("vec")));
            }
            if (node.needs("vec")) {
                node.give("vec", aten("mv", t(node.saved("self")), node.grad()));
            }
        })
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({3})}; });

    registry.op("addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1)")
        .forward(productPlusSelf({"mat", 2, "vec", 1}))
        .alsoInPlace("addmv_")
        .node("AddmvBackward0", {"self", "mat", "vec"})
        .saves("mat", {"vec"})
        .saves("vec", {"mat"})
        .derivative([](NodeCall& node) {
            if (node.needs("mat")) {
                giveScaled(node, "mat", aten("outer", node.grad(), node.saved("vec")));
            }
            giveAddend(node);
            if (node.needs("vec")) {
                giveScaled(node, "vec", aten("mv", t(node.saved("mat")), node.grad()));
            }
        })
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({2}), s.tensor({2, 3}), s.tensor({3}), 0.5, 2}; });

    registry.op("addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1)")
        .forward(addOuterProduct)
        .alsoInPlace("addr_")
        .node("AddrBackward0", {"self", "vec1", "vec2"})
        .saves("vec1", {"vec2"})
        .saves("vec2", {"vec1"})
        .derivative([](NodeCall& node) {
            giveAddend(node);
            if (node.needs("vec1")) {
                giveScaled(node, "vec1", aten("mv", node.grad(), node.saved("vec2")));
            }
            if (node.needs("vec2")) {
                giveScaled(node, "vec2", aten("mv", t(node.grad()), node.saved("vec1")));
            }
        })
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({2}), s.tensor({3}), 0.5, 2}; });
}

} // namespace

void defineMatrixProducts(Registry& registry) {
    defineMatrixOps(registry);
    defineBatchOps(registry);
    defineVectorOps(registry);
}

} // namespace retrograde::nn
