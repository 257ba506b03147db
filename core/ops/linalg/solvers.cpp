// Inverses, linear systems and determinants.

#include "core/ops/families.h"
#include "core/ops/linalg/matrices.h"
#include "core/ops/support/reference.h"
#include "core/ops/support/strides.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

using namespace linalg;

Matrix identityLike(const Matrix& a) {
    Matrix identity{a.rows, a.rows, std::vector<double>(a.values.size())};
    for (std::int64_t i = 0; i < a.rows; ++i) {
        identity.values[i * a.rows + i] = 1;
    }
    return identity;
}

void checkInfo(const Array& info, const std::string& name) {
    for (const std::int64_t code : info.hasValues() ? info.toIntegers() : std::vector<std::int64_t>()) {
        if (code != 0) {
            throw OpError(
                name.find("cholesky") != std::string::npos
                    ? fmt::format("{}: the matrix is not positive definite, from its leading minor of order {} on",
                                  name, code)
                    : fmt::format("{}: the matrix is singular, as its pivot {} is zero", name, code),
                "LinAlgError");
        }
    }
}

void checkIfAsked(const OpCall& op) {
    if (const std::optional<Array>& info = op.outputs.back(); info && op["check_errors"].boolean()) {
        checkInfo(*info, op.schema().name);
    }
}

void invert(OpCall& op) {
    const Array a = op.array("A");
    const Shape batch = batchOf(op, a, true);
    outputForEach(op, batch, {a}, {{{a.size(-1), a.size(-1)}, a.dtype}, {{}, DType::Int32}}, [](const Matrices& given) {
        return Matrices{decompositions::solve(given[0], identityLike(given[0])),
                        single(static_cast<double>(decompositions::lu(given[0]).zeroPivot))};
    });
    checkIfAsked(op);
}

/// Only PyTorch's own backward reads the pivots.
void outputFactors(OpCall& op, const Array& a) {
    outputForEach(op, batchOf(op, a, true), {a}, {{{a.size(-1), a.size(-1)}, a.dtype}},
                  [](const Matrices& given) { return Matrices{decompositions::lu(given[0]).factors}; });
    op.setOutput(Array::shapeOnly(Layout::contiguous(Shape(a.sizes.begin(), a.sizes.end() - 1), DType::Int32)));
}

bool isVectorCase(const Shape& a, const Shape& b) {
    return b.size() == 1 || (b.size() + 1 == a.size() && std::equal(b.begin(), b.end(), a.begin()));
}

using Solver = std::function<Matrix(const Matrix& a, const Matrix& b, bool isTransposed)>;

/// AX = B, or with `left` false XA = B.
void outputSolution(OpCall& op, const Array& a, const Array& b, bool left, const Solver& solver) {
    const Shape batch = broadcastShapes(batchOf(op, a, true), batchOf(op, b, false));
    if (a.dtype != b.dtype || a.size(-1) != b.size(left ? -2 : -1)) {
        refuse("{} cannot solve a system of {} {} for {} {}", op.schema().name, dtypeName(a.dtype), shapeText(a.sizes),
               dtypeName(b.dtype), shapeText(b.sizes));
    }
    outputForEach(op, batch, {a, b}, {{{b.size(-2), b.size(-1)}, a.dtype}}, [&](const Matrices& given) {
        return Matrices{left ? solver(given[0], given[1], false)
                             : transposed(solver(transposed(given[0]), transposed(given[1]), true))};
    });
}

void solveSystem(OpCall& op) {
    const Array a = op.array("A");
    const Array b = op.array("B");
    const bool isVector = isVectorCase(a.sizes, b.sizes);
    outputSolution(op, a, isVector ? b.viewed(unsqueezed(b, b.dim())) : b, op["left"].boolean(),
                   [](const Matrix& one, const Matrix& other, bool) { return decompositions::solve(one, other); });
    if (std::optional<Array>& solution = op.outputs[0]; solution && isVector) {
        solution->sizes.pop_back();
        solution->strides.pop_back();
    }
    outputFactors(op, a);
    outputForEach(op, batchOf(op, a, true), {a}, {{{}, DType::Int32}}, [](const Matrices& given) {
        return Matrices{single(static_cast<double>(decompositions::lu(given[0]).zeroPivot))};
    });
    checkIfAsked(op);
}

void solveGradients(NodeCall& node) {
    const bool left = node["left"].boolean();
    const bool isVector = isVectorCase(node.sizes("A"), node.sizes("B"));
    const auto asMatrix = [&](const Tensor& x) { return isVector ? unsqueeze(x, -1) : x; };
    const Tensor gradient = asMatrix(node.grad());
    const Tensor solved = aten("_linalg_solve_ex", mT(node.saved("A")), gradient, left);
    if (node.needs("A")) {
        const Tensor solution = mT(asMatrix(node.saved("result")));
        node.give("A", -(left ? matmul(solved, solution) : matmul(solution, solved)));
    }
    if (node.needs("B")) {
        node.give("B", isVector ? aten("squeeze.dim", solved, -1) : solved);
    }
}

void triangularGradients(NodeCall& node) {
    const bool upper = node["upper"].boolean();
    const bool left = node["left"].boolean();
    const bool isUnit = node["unitriangular"].boolean();
    const Tensor solved = solveTriangular(mT(node.saved("self")), node.grad(), !upper, left, isUnit);
    if (node.needs("self")) {
        const Tensor solution = mT(node.saved("result"));
        const Tensor whole = -(left ? matmul(solved, solution) : matmul(solution, solved));
        node.give("self", upper ? aten("triu", whole, isUnit ? 1 : 0) : aten("tril", whole, isUnit ? -1 : 0));
    }
    if (node.needs("B")) {
        node.give("B", solved);
    }
}

Tensor inverseTransposed(const Tensor& a) {
    return mT(aten("linalg_inv_ex", a));
}

Tensor perMatrix(const Tensor& numbers) {
    return unsqueeze(unsqueeze(numbers, -1), -1);
}

Tensor solveWithCholesky(const Tensor& b, const Tensor& factor, bool upper) {
    const Tensor lower = upper ? mT(factor) : factor;
    return solveTriangular(mT(lower), solveTriangular(lower, b, false, true), true, true);
}

/// For the factor of a matrix whose own gradient is `-outer`.
Tensor factorGradient(const Tensor& outer, const Tensor& factor, bool upper) {
    const Tensor symmetric = outer + mT(outer);
    return -(upper ? matmul(factor, symmetric) : matmul(symmetric, factor));
}

Tensors pseudoInverse(const Arguments& op) {
    Tensor a = op.tensor("self");
    batchOf(op, a.layout(), op["hermitian"].boolean());
    if (op["hermitian"].boolean()) {
        a = aten("tril", a) + mT(aten("tril", a, -1));
    }
    if (a.numel() == 0) {
        return {aten("clone", mT(a))};
    }
    const Tensors parts = atenAll("_linalg_svd", a);
    const double precision = a.dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23;
    const Tensor absolute = op.tensor("atol") ? op.tensor("atol") : scalarTensor(0, a.dtype());
    const Tensor usual = scalarTensor(precision * static_cast<double>(std::max(a.size(-1), a.size(-2))), a.dtype());
    const Tensor relative = op.tensor("rtol") ? op.tensor("rtol") : zeroedWhere(gt(absolute, 0), usual);
    const Tensor floor = aten("maximum", unsqueeze(absolute, -1), unsqueeze(relative, -1) * narrow(parts[1], -1, 0, 1));
    const Tensor inverted = keptWhere(gt(parts[1], floor), 1 / parts[1]);
    return {matmul(mT(parts[2]) * unsqueeze(inverted, -2), mT(parts[0]))};
}

Tensor pseudoInverseGradient(Node n) {
    const Tensor a = n.saved("self");
    const Tensor inverse = n.saved("result");
    const Tensor outer = matmul(mT(n.grad()), matmul(inverse, mT(inverse)));
    const Tensor inner = matmul(matmul(mT(inverse), inverse), mT(n.grad()));
    return outer - matmul(a, matmul(inverse, outer)) + inner - matmul(matmul(inner, inverse), a) -
           matmul(matmul(mT(inverse), n.grad()), mT(inverse));
}

void defineSystems(Registry& registry) {
    registry.op("_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix)").forward([](OpCall& op) {
        checkInfo(op.array("info"), op["api_name"].string());
    });
    registry.op("linalg_inv_ex(Tensor A, *, bool check_errors=False)")
        .forward(invert)
        .outputNames({"inverse", "info"})
        .node("LinalgInvExBackward0", {"A"})
        .differentiableOutputs(1)
        .savesOutput("inverse")
        .derivative(formulas(
            {{"A", [](Node n) { return -matmul(mT(n.saved("inverse")), matmul(n.grad(), mT(n.saved("inverse")))); }}}))
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix)
        .sample(arguments("real(2,2,2)"));
    registry.op("_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False)")
        .forward(solveSystem)
        .node("LinalgSolveExBackward0", {"A", "B"})
        .differentiableOutputs(1)
        .saves("A")
        .savesOutput("LU", 1)
        .savesOutput("pivots", 2)
        .savesOutput()
        .derivative(solveGradients)
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix)
        .sample(arguments("real(3,3), real(2,3,2)"))
        .sample(arguments("real(2,2), real(2)"));
    registry
        .op("linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False)")
        .forward([](OpCall& op) {
            outputSolution(op, op.array("self"), op.array("B"), op["left"].boolean(),
                           [&](const Matrix& a, const Matrix& b, bool isTransposed) {
                               return decompositions::solveTriangular(a, b, op["upper"].boolean() != isTransposed,
                                                                      op["unitriangular"].boolean());
                           });
        })
        .node("LinalgSolveTriangularBackward0", {"self", "B"})
        .saves("self")
        .savesOutput()
        .derivative(triangularGradients)
        .hazard(Hazard::SingularMatrix)
        .sample(arguments("large(3,3), real(3,2), True"))
        .sample(arguments("large(3,3), real(2,3), False, False, True"));
    registry.op("cholesky_solve(Tensor self, Tensor input2, bool upper=False)")
        .forward([](OpCall& op) {
            outputResults(op, [](const Arguments& own) {
                return Tensors{solveWithCholesky(own.at(0).tensor(), own.at(1).tensor(), own["upper"].boolean())};
            });
        })
        .node("CholeskySolveBackward0", {"self", "input2"})
        .saves("input2")
        .saves("self")
        .savesOutput()
        .derivative([](NodeCall& node) {
            const Tensor solved = aten("cholesky_solve", node.grad(), node.saved("input2"), node["upper"]);
            node.give("self", solved);
            if (node.needs("input2")) {
                node.give("input2", factorGradient(matmul(solved, mT(node.saved("result"))), node.saved("input2"),
                                                   node["upper"].boolean()));
            }
        });
    registry.op("cholesky_inverse(Tensor self, bool upper=False)")
        .forward([](OpCall& op) {
            batchOf(op, op.tensor("self").layout(), true);
            outputResults(op, [](const Arguments& own) {
                const Tensor& factor = own.tensor("self");
                return Tensors{
                    solveWithCholesky(aten("eye", factor.size(-1), factor.dtype()), factor, own["upper"].boolean())};
            });
        })
        .node("CholeskyInverseBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) {
            return factorGradient(matmul(n.saved("result"), matmul(n.grad(), n.saved("result"))), n.saved("self"),
                                  n["upper"].boolean());
        }));
    registry
        .op("linalg_pinv.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, bool hermitian=False)")
        .forward([](OpCall& op) { outputResults(op, pseudoInverse); })
        .node("LinalgPinvBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(pseudoInverseGradient))
        .tag(kUnstable)
        .sample(arguments("real(3,2)"));
}

void defineDeterminants(Registry& registry) {
    registry.op("_linalg_det(Tensor A)")
        .forward([](OpCall& op) {
            const Array a = op.array("A");
            outputForEach(op, batchOf(op, a, true), {a}, {{{}, a.dtype}}, [](const Matrices& given) {
                const decompositions::Lu lu = decompositions::lu(given[0]);
                return Matrices{single(lu.sign * std::exp(lu.logAbsDeterminant))};
            });
            outputFactors(op, a);
        })
        .node("LinalgDetBackward0", {"A"})
        .differentiableOutputs(1)
        .saves("A")
        .savesOutput("LU", 1)
        .savesOutput("pivots", 2)
        .savesOutput()
        .derivative(formulas({{"A",
                               [](Node n) {
                                   const Tensor determinant = perMatrix(n.saved("result"));
                                   if (n.sizes("A").back() == 1) {
                                       return perMatrix(n.grad());
                                   }
                                   return zeroedWhere(eq(determinant, 0), perMatrix(n.grad()) * determinant *
                                                                              inverseTransposed(n.saved("A")));
                               }}}))
        .tag(kUnstable)
        .sample(arguments("real(2,3,3)"));
    registry.op("_linalg_slogdet(Tensor A)")
        .forward([](OpCall& op) {
            const Array a = op.array("A");
            outputForEach(op, batchOf(op, a, true), {a}, {{{}, a.dtype}, {{}, a.dtype}}, [](const Matrices& given) {
                const decompositions::Lu lu = decompositions::lu(given[0]);
                return Matrices{single(lu.sign), single(lu.logAbsDeterminant)};
            });
            outputFactors(op, a);
        })
        .outputNames({"sign", "logabsdet", "LU", "pivots"})
        .node("LinalgSlogdetBackward0", {"A"})
        .differentiableOutputs(2)
        .saves("A")
        .savesOutput("LU", 2)
        .savesOutput("pivots", 3)
        .savesOutput("sign", 0)
        .derivative([](NodeCall& node) {
            if (node.grad(1)) {
                node.give("A", perMatrix(node.grad(1)) * inverseTransposed(node.saved("A")));
            }
        })
        .tag(kUnstable)
        .hazard(Hazard::SingularMatrix)
        .sample(arguments("real(2,3,3)"));
}

} // namespace

void defineSolverOps(Registry& registry) {
    defineSystems(registry);
    defineDeterminants(registry);
}

} // namespace retrograde::ops
