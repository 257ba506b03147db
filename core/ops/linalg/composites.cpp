// What `torch.linalg` is called by. Each runs one of the kernels, and checks its result.
#include "core/ops/families.h"
#include "core/ops/support/definition.h"

#include <limits>

namespace retrograde::ops {
namespace {

/// The last of a kernel's results says which matrices it failed on.
Tensor checked(const Tensors& results, const char* function, const Tensor& matrices) {
    atenAll("_linalg_check_errors", results.back(), function, matrices.dim() == 2);
    return results.front();
}

Tensor inverse(const Tensor& a) {
    return checked(atenAll("linalg_inv_ex", a), "linalg.inv", a);
}

Tensors signAndLogarithm(const Tensor& a) {
    Tensors results = atenAll("_linalg_slogdet", a);
    results.resize(2);
    return results;
}

Tensor logDeterminant(const Arguments& op) {
    const Tensors parts = signAndLogarithm(op.tensor("self"));
    return aten("where.ScalarSelf", eq(parts[0], -1.0), std::numeric_limits<double>::quiet_NaN(), parts[1]);
}

Tensor pseudoInverseWithin(const Tensor& a, const Value& absolute, const Value& relative, const Value& hermitian) {
    const auto tolerance = [](const Value& given) {
        return given.isNone() ? Tensor() : aten("full", Shape{}, given, DType::Float64);
    };
    return aten("linalg_pinv.atol_rtol_tensor", a, tolerance(absolute), tolerance(relative), hermitian);
}

void defineSolvers(Registry& registry) {
    registry.op("linalg_inv(Tensor A)")
        .composite([](const Arguments& op) { return inverse(op.tensor("A")); })
        .sample(arguments("real(3,3)"));
    registry.op("inverse(Tensor self)")
        .composite([](const Arguments& op) { return inverse(op.tensor("self")); })
        .sample(arguments("real(2,3,3)"));
    registry.op("linalg_solve(Tensor A, Tensor B, *, bool left=True)")
        .composite([](const Arguments& op) {
            return checked(callAll("_linalg_solve_ex", op.values()), "torch.linalg.solve", op.tensor("A"));
        })
        .sample(arguments("real(3,3), real(3,2)"));
    registry.op("linalg_pinv.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool hermitian=False)")
        .composite([](const Arguments& op) {
            return pseudoInverseWithin(op.tensor("self"), op["atol"], op["rtol"], op["hermitian"]);
        })
        .sample(arguments("real(3,2)"));
    registry.op("pinverse(Tensor self, float rcond=1e-15)")
        .composite([](const Arguments& op) { return pseudoInverseWithin(op.tensor("self"), 0.0, op["rcond"], false); })
        .sample(arguments("real(3,2)"));
}

void defineFactors(Registry& registry) {
    registry.op("linalg_cholesky(Tensor self, *, bool upper=False)").composite([](const Arguments& op) {
        return checked(callAll("linalg_cholesky_ex", op.values()), "linalg.cholesky", op.tensor("self"));
    });
    registry.op("linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None)")
        .compositeAll([](const Arguments& op) { return atenAll("_linalg_svd", op["A"], op["full_matrices"], true); })
        .outputNames({"U", "S", "Vh"});
    registry.op("svd(Tensor self, bool some=True, bool compute_uv=True)")
        .compositeAll([](const Arguments& op) {
            if (!op["compute_uv"].boolean()) {
                throw Unsupported("svd with compute_uv=False");
            }
            Tensors factors = atenAll("_linalg_svd", op["self"], !op["some"].boolean(), true);
            factors[2] = aten("mT", factors[2]);
            return factors;
        })
        .outputNames({"U", "S", "V"});
    // The vectors are computed only for the sake of the derivative.
    registry.op("linalg_svdvals(Tensor A, *, str? driver=None)")
        .composite([](const Arguments& op) {
            return atenAll("_linalg_svd", op["A"], false, op.tensor("A").requiresGrad())[1];
        })
        .sample(arguments("real(3,2)"));
    registry.op("linalg_eigh(Tensor self, str UPLO=\"L\")")
        .compositeAll([](const Arguments& op) { return callAll("_linalg_eigh", op.values()); })
        .outputNames({"eigenvalues", "eigenvectors"});
    registry.op("linalg_eigvalsh(Tensor self, str UPLO=\"L\")").composite([](const Arguments& op) {
        return aten("_linalg_eigh", op["self"], op["UPLO"], op.tensor("self").requiresGrad());
    });
    registry.op("matrix_exp(Tensor self)")
        .composite([](const Arguments& op) { return aten("linalg_matrix_exp", op["self"]); })
        .sample(arguments("real(2,2)"));
}

void defineDeterminantsByName(Registry& registry) {
    for (const char* schema : {"linalg_det(Tensor A)", "det(Tensor self)"}) {
        registry.op(schema)
            .composite([](const Arguments& op) { return call("_linalg_det", op.values()); })
            .sample(arguments("real(3,3)"));
    }
    for (const char* schema : {"linalg_slogdet(Tensor A)", "slogdet(Tensor self)"}) {
        registry.op(schema)
            .compositeAll([](const Arguments& op) { return signAndLogarithm(op.values().front().tensor()); })
            .outputNames({"sign", "logabsdet"})
            .sample(arguments("real(3,3)"));
    }
    registry.op("logdet(Tensor self)").composite(logDeterminant).sample(arguments("positive(2,1,1)"));
}

} // namespace

void defineLinalgComposites(Registry& registry) {
    defineSolvers(registry);
    defineFactors(registry);
    defineDeterminantsByName(registry);
}

} // namespace retrograde::ops
