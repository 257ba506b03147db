// Cholesky, QR, SVD, symmetric eigenvalues and the matrix exponential.

#include "core/ops/families.h"
#include "core/ops/linalg/matrices.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

using namespace linalg;

void factorCholesky(OpCall& op) {
    const Array a = op.array("self");
    const bool upper = op["upper"].boolean();
    const bool hasInfo = op.values().size() > 2;
    const Shape batch = batchOf(op, a, true);
    std::vector<BatchResult> results{{{a.size(-1), a.size(-1)}, a.dtype}, {{}, DType::Int32}};
    results.resize(hasInfo ? 2 : 1);
    outputForEach(op, batch, {a}, results, [&](const Matrices& given) {
        std::int64_t failure = 0;
        const Matrix lower = decompositions::cholesky(upper ? transposed(given[0]) : given[0], failure);
        if (failure != 0 && (!hasInfo || op["check_errors"].boolean())) {
            throw OpError(
                fmt::format("cholesky: the matrix is not positive definite, from its leading minor of order {} on",
                            failure),
                "LinAlgError");
        }
        return Matrices{upper ? transposed(lower) : lower, single(static_cast<double>(failure))};
    });
}

Tensor choleskyGradient(Node n, std::string_view slot) {
    const bool upper = n["upper"].boolean();
    const Tensor lower = upper ? mT(n.saved(slot)) : n.saved(slot);
    const Tensor half = aten("tril", matmul(mT(lower), upper ? mT(n.grad()) : n.grad()));
    const Tensor symmetric = 0.5 * (half + mT(aten("tril", half, -1)));
    return solveTriangular(lower, solveTriangular(mT(lower), symmetric, true, true), false, false);
}

void factorQr(OpCall& op) {
    const Array a = op.array("A");
    const std::string& mode = op["mode"].string();
    const Shape batch = batchOf(op, a, false);
    if (mode != "reduced" && mode != "complete" && mode != "r") {
        refuse("qr takes the mode 'reduced', 'complete' or 'r', not '{}'", mode);
    }
    const std::int64_t kept = mode == "complete" ? a.size(-2) : std::min(a.size(-2), a.size(-1));
    if (mode == "r") {
        op.output({0}, a.dtype);
        outputForEach(op, batch, {a}, {{{kept, a.size(-1)}, a.dtype}},
                      [](const Matrices& given) { return Matrices{decompositions::qr(given[0], false)[1]}; });
        return;
    }
    outputForEach(op, batch, {a}, {{{a.size(-2), kept}, a.dtype}, {{kept, a.size(-1)}, a.dtype}},
                  [&](const Matrices& given) { return decompositions::qr(given[0], mode == "complete"); });
}

void qrGradient(NodeCall& node) {
    const std::int64_t rows = node.layout("A").size(-2);
    const std::int64_t columns = node.layout("A").size(-1);
    const std::string& mode = node["mode"].string();
    if (mode == "r" || (mode == "complete" && rows > columns)) {
        refuse("qr has no derivative in mode '{}' for shape {}", mode, shapeText(node.sizes("A")));
    }
    const Tensor q = node.saved("Q");
    const Tensor r = node.saved("R");
    const Tensor forQ = node.gradOrZeros(0);
    const Tensor forR = node.gradOrZeros(1);
    const Tensor mixed = matmul(forR, mT(r)) - matmul(mT(q), forQ);
    if (rows >= columns) {
        const Tensor symmetric = aten("triu", mixed) + mT(aten("triu", mixed, 1));
        node.give("A", solveTriangular(mT(r), matmul(q, symmetric) + forQ, false, false));
        return;
    }
    const Tensor square =
        solveTriangular(mT(narrow(r, -1, 0, rows)), matmul(q, aten("tril", mT(mixed) - mixed)), false, false);
    node.give("A", aten("constant_pad_nd", square, Shape{0, columns - rows}) + matmul(q, forR));
}

/// values[j] - values[i], with ones on the diagonal.
Tensor gapsOf(const Tensor& values) {
    return unsqueeze(values, -2) - unsqueeze(values, -1) + aten("eye", values.size(-1), values.dtype());
}

Tensor skewPart(const Tensor& a) {
    return a - mT(a);
}

void factorSvd(OpCall& op) {
    const Array a = op.array("A");
    const Shape batch = batchOf(op, a, false);
    const bool complete = op["full_matrices"].boolean();
    const std::int64_t rank = std::min(a.size(-2), a.size(-1));
    const auto factor = [&](const Matrices& given) {
        if (std::ranges::any_of(given[0].values, [](double value) { return std::isnan(value); })) {
            throw OpError("svd: the matrix holds a NaN", "LinAlgError");
        }
        return decompositions::svd(given[0], complete);
    };
    if (!op["compute_uv"].boolean()) {
        op.output({0}, a.dtype);
        outputForEach(op, batch, {a}, {{{rank}, a.dtype}},
                      [&](const Matrices& given) { return Matrices{factor(given)[1]}; });
        op.output({0}, a.dtype);
        return;
    }
    outputForEach(op, batch, {a},
                  {{{a.size(-2), complete ? a.size(-2) : rank}, a.dtype},
                   {{rank}, a.dtype},
                   {{complete ? a.size(-1) : rank, a.size(-1)}, a.dtype}},
                  factor);
}

void svdGradient(NodeCall& node) {
    if (!node["compute_uv"].boolean()) {
        refuse("svd has no derivative without compute_uv");
    }
    const Tensor values = node.saved("S");
    const std::int64_t rank = values.size(-1);
    const Tensor u = narrow(node.saved("U"), -1, 0, rank);
    const Tensor vh = narrow(node.saved("Vh"), -2, 0, rank);
    Tensor core = aten("diag_embed", node.gradOrZeros(1));
    // The values alone have a derivative even where two are equal.
    if (!node.grad(0) && !node.grad(2)) {
        node.give("A", matmul(u, matmul(core, vh)));
        return;
    }
    const Tensor forU = narrow(node.gradOrZeros(0), -1, 0, rank);
    const Tensor forVh = narrow(node.gradOrZeros(2), -2, 0, rank);
    core = core + (skewPart(matmul(mT(u), forU)) * unsqueeze(values, -2) +
                   unsqueeze(values, -1) * skewPart(matmul(vh, mT(forVh)))) /
                      gapsOf(values * values);
    Tensor gradient = matmul(u, matmul(core, vh));
    if (node.grad(0) && u.size(-2) > rank) {
        const Tensor scaled = forU / unsqueeze(values, -2);
        gradient = gradient + matmul(scaled - matmul(u, matmul(mT(u), scaled)), vh);
    }
    if (node.grad(2) && vh.size(-1) > rank) {
        const Tensor scaled = forVh / unsqueeze(values, -1);
        gradient = gradient + matmul(u, scaled - matmul(matmul(scaled, mT(vh)), vh));
    }
    node.give("A", gradient);
}

void factorEigh(OpCall& op) {
    const Array a = op.array("A");
    const Shape batch = batchOf(op, a, true);
    const bool hasVectors = op["compute_v"].boolean();
    const bool upper = op["UPLO"].string() == "U" || op["UPLO"].string() == "u";
    std::vector<BatchResult> results{{{a.size(-1)}, a.dtype}, {{a.size(-1), a.size(-1)}, a.dtype}};
    results.resize(hasVectors ? 2 : 1);
    outputForEach(op, batch, {a}, results,
                  [&](const Matrices& given) { return decompositions::eigh(upper ? transposed(given[0]) : given[0]); });
    if (!hasVectors) {
        op.output({0}, a.dtype);
    }
}

void eighGradient(NodeCall& node) {
    if (!node["compute_v"].boolean()) {
        refuse("eigh has no derivative without its eigenvectors");
    }
    const Tensor vectors = node.saved("eigenvectors");
    Tensor core = aten("diag_embed", node.gradOrZeros(0));
    if (node.grad(1)) {
        core = core + 0.5 * skewPart(matmul(mT(vectors), node.grad(1))) / gapsOf(node.saved("eigenvalues"));
    }
    node.give("A", matmul(vectors, matmul(core, mT(vectors))));
}

/// The corner of the exponential of a block matrix is the derivative in the direction of the gradient.
Tensor exponentialGradient(Node n) {
    const Tensor a = mT(n.saved("self"));
    const auto join = [](const Tensor& one, const Tensor& other, std::int64_t dim) {
        return aten("cat", Value::List{one, other}, dim);
    };
    const Tensor block = aten("linalg_matrix_exp", join(join(a, n.grad(), -1), join(zerosLike(a), a, -1), -2));
    return narrow(narrow(block, -2, 0, a.size(-1)), -1, a.size(-1), a.size(-1));
}

} // namespace

void defineFactorizationOps(Registry& registry) {
    registry.op("linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False)")
        .forward(factorCholesky)
        .outputNames({"L", "info"})
        .node("LinalgCholeskyExBackward0", {"self"})
        .differentiableOutputs(1)
        .savesOutput("L")
        .derivative(selfFormula([](Node n) { return choleskyGradient(n, "L"); }))
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix);
    registry.op("cholesky(Tensor self, bool upper=False)")
        .forward(factorCholesky)
        .node("CholeskyBackward0", {"self"})
        .savesOutput()
        .derivative(selfFormula([](Node n) { return choleskyGradient(n, "result"); }))
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix);
    registry.op("linalg_qr(Tensor A, str mode=\"reduced\")")
        .forward(factorQr)
        .outputNames({"Q", "R"})
        .node("LinalgQrBackward0", {"A"})
        .savesOutput("Q", 0)
        .savesOutput("R", 1)
        .derivative(qrGradient)
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix)
        .sample(arguments("real(3,2)"))
        .sample(arguments("real(2,2,3)"));
    registry.op("_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None)")
        .forward(factorSvd)
        .outputNames({"U", "S", "Vh"})
        .node("LinalgSvdBackward0", {"A"})
        .savesOutput("U", 0)
        .savesOutput("S", 1)
        .savesOutput("Vh", 2)
        .derivative(svdGradient)
        .tag(kUnstable)
        .hazard(Hazard::RepeatedSpectrum)
        .sample(arguments("real(3,2)"))
        .sample(arguments("real(2,3)"));
    registry.op("_linalg_eigh(Tensor A, str UPLO=\"L\", bool compute_v=True)")
        .forward(factorEigh)
        .outputNames({"eigenvalues", "eigenvectors"})
        .node("LinalgEighBackward0", {"A"})
        .savesOutput("eigenvalues", 0)
        .savesOutput("eigenvectors", 1)
        .derivative(eighGradient)
        .tag(kUnstable)
        .hazard(Hazard::RepeatedSpectrum);
    registry.op("linalg_matrix_exp(Tensor self)")
        .forward([](OpCall& op) {
            const Array a = op.array("self");
            const Shape batch = batchOf(op, a, true);
            outputForEach(op, batch, {a}, {{{a.size(-1), a.size(-1)}, a.dtype}},
                          [](const Matrices& given) { return Matrices{decompositions::exponential(given[0])}; });
            if (std::optional<Array>& result = op.outputs[0]) {
                result = result->packed();
            }
        })
        .node("LinalgMatrixExpBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(exponentialGradient))
        .sample(arguments("unit(2,3,3)"));
}

} // namespace retrograde::ops
