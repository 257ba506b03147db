// Layers that are one op under PyTorch, and are computed here from simpler ones.

#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/reference.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

Tensors normalizedWeight(const Arguments& op) {
    const Tensor& v = op.tensor("v");
    const Tensor& g = op.tensor("g");
    const Int dim = op["dim"].integer();
    require(dim >= 0 && dim < v.dim() && g.numel() == v.size(dim),
            "weight_norm cannot scale shape {} by shape {} along {}", v.sizes(), g.sizes(), dim);
    const Tensor rows = reshape(aten("movedim.int", v, dim, 0), {v.size(dim), -1});
    const Tensor norm = reshape(aten("linalg_vector_norm", rows, 2, Shape{1}), g.sizes());
    const Shape spread = joined({v.size(dim)}, Shape(v.dim() - 1 - dim, 1));
    return {contiguous(v * reshape(g / norm, spread)),
            to(norm, v.dtype() == DType::Float64 ? DType::Float64 : DType::Float32)};
}

Tensors trilinear(const Arguments& op) {
    Tensor product;
    for (std::size_t i = 0; i < 3; ++i) {
        Tensor factor = op.at(i).tensor();
        const Shape inserted = op.at(i + 3).shape();
        const Int rank = factor.dim() + std::ssize(inserted);
        for (Int d = 0; d < rank; ++d) {
            factor = std::ranges::count(inserted, d) + std::ranges::count(inserted, d - rank) > 0 ? unsqueeze(factor, d)
                                                                                                  : factor;
        }
        product = product ? product * factor : factor;
    }
    return {op["sumdim"].shape().empty() ? product : sum(product, op["sumdim"].shape())};
}

Tensors pairwiseDistances(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    require(self.dim() == 2, "pdist needs a matrix, but got shape {}", self.sizes());
    Value::List rows{zeros({0}, self.dtype())};
    for (Int i = 0; i + 1 < self.size(0); ++i) {
        rows.push_back(aten("linalg_vector_norm", narrow(self, 0, i + 1, self.size(0) - i - 1) - narrow(self, 0, i, 1),
                            op["p"], Shape{1}));
    }
    return {aten("cat", rows, 0)};
}

Tensors multiMargin(const Arguments& op) {
    require(op.tensor("self").dim() <= 2, "multi_margin_loss needs a vector or a matrix, but got shape {}",
            op.tensor("self").sizes());
    const Tensor scores = aten("atleast_2d", op.tensor("self"));
    const Tensor target = reshape(op.tensor("target"), {scores.size(0), 1});
    const Tensor gaps = op["margin"].real() - aten("gather", scores, 1, target) + scores;
    const Tensor margins = keptWhere(gt(gaps, 0), gaps);
    Tensor terms = aten("scatter.value", op["p"].real() == 1 ? margins : margins * margins, 1, target, 0);
    if (const Tensor& weight = op.tensor("weight")) {
        terms = terms * aten("index.Tensor", weight, Value::List{target});
    }
    const Tensor losses = aten("mean.dim", terms, Shape{1});
    return {reduced(op.tensor("self").dim() < 2 && op.tensor("target").dim() == 0 ? reshape(losses, {}) : losses,
                    reductionOf(op["reduction"]))};
}

/// PyTorch's kernel trusts `hidden_size`, and reads past its arguments if they are smaller.
void requireLstmShapes(const Arguments& op) {
    constexpr Int kGates = 4;
    const Shape& input = op.tensor("input").sizes();
    require(input.size() == 3, "an LSTM layer needs a batch of sequences, but got shape {}", input);
    const Int hidden = op["hidden_size"].integer();
    require(hidden > 0, "an LSTM layer cannot have {} hidden units", hidden);
    const Int gates = numel({kGates, hidden});
    std::vector<std::pair<const char*, Shape>> wanted{{"weight0", {gates, input[2]}},
                                                      {"weight1", {gates, hidden}},
                                                      {"hx_", {input[1], hidden}},
                                                      {"cx_", {input[1], hidden}}};
    if (op["has_biases"].boolean()) {
        wanted.insert(wanted.end(), {{"weight2", {gates}}, {"weight3", {gates}}});
    }
    for (const auto& [name, sizes] : wanted) {
        require(op.tensor(name).sizes() == sizes, "an LSTM layer of {} hidden units needs {} of shape {}, but got {}",
                hidden, name, sizes, op.tensor(name).sizes());
    }
}

/// The CPU's fused LSTM layer. Without biases, PyTorch passes zeros in the shapes of the weights.
Tensors lstmLayer(const Arguments& op) {
    constexpr Int kLstmMode = 2;
    if (op["mode"].integer() != kLstmMode || !op["batch_sizes"].shape().empty()) {
        throw Unsupported("mkldnn_rnn_layer other than an LSTM's");
    }
    const Tensor& input = op.tensor("input");
    requireLstmShapes(op);
    const auto ordered = [&](const Tensor& sequence) {
        return op["reverse"].boolean() ? aten("flip", sequence, Shape{0}) : sequence;
    };
    const auto own = [&](std::string_view name) { return to(op.tensor(name), input.dtype()); };
    Value::List parameters{own("weight0"), own("weight1")};
    if (op["has_biases"].boolean()) {
        parameters.insert(parameters.end(), {own("weight2"), own("weight3")});
    }
    const Value::List state{unsqueeze(own("hx_"), 0), unsqueeze(own("cx_"), 0)};
    const Tensors results =
        ops::atenAll("lstm.input", ordered(input), state, parameters, op["has_biases"], 1, 0.0, false, false, false);
    return {ordered(results[0]), reshape(results[1], op.tensor("hx_").sizes()),
            reshape(results[2], op.tensor("cx_").sizes())};
}

/// `offs` ends the groups along the ragged dimension: of the rows, of the columns, or the one that is summed over.
Tensors groupedProduct(const Arguments& op) {
    const Tensor& a = op.tensor("self");
    const Tensor& b = op.tensor("mat2");
    const Tensor& offsets = op.tensor("offs");
    require(!op.tensor("bias") && static_cast<bool>(offsets) == (a.dim() == 2 || b.dim() == 2) &&
                std::min(a.dim(), b.dim()) >= 2,
            "grouped_mm needs offsets exactly if an operand is a matrix, and takes no bias");
    if (!offsets) {
        return ops::atenAll("bmm", a, b);
    }
    // Masks keep the shapes independent of the offsets' values.
    const Int length = a.dim() == 2 && b.dim() == 3 ? a.size(0) : b.size(a.dim() == 3 ? 1 : 0);
    const Tensor groupOf = aten("searchsorted.Tensor", to(offsets, DType::Int64), aten("arange", length), false, true);
    Value::List products;
    for (Int group = 0; group < offsets.numel(); ++group) {
        const Tensor isOwn = eq(groupOf, group);
        if (a.dim() == 3) {
            products.push_back(aten("mm", aten("select.int", a, 0, group), keptWhere(isOwn, b)));
        } else if (b.dim() == 3) {
            products.push_back(aten("mm", keptWhere(unsqueeze(isOwn, 1), a), aten("select.int", b, 0, group)));
        } else {
            products.push_back(aten("mm", keptWhere(isOwn, a), keptWhere(unsqueeze(isOwn, 1), b)));
        }
    }
    const Tensor stacked = aten("stack", products, 0);
    return {a.dim() == b.dim() ? stacked : sum(stacked, {0})};
}

} // namespace

void defineRareLayers(Registry& registry) {
    registry.op("_weight_norm(Tensor v, Tensor g, int dim=0)")
        .composite([](const Arguments& op) {
            if (op["dim"].integer() != 0 && op["dim"].integer() != op.tensor("v").dim() - 1) {
                throw Unsupported("weight norm over a dimension that is neither the first nor the last");
            }
            return aten("_weight_norm_interface", contiguous(op.tensor("v")), contiguous(op.tensor("g")), op["dim"]);
        })
        .sample(ops::arguments("real(3,2), real(3,1)"));
    registry.op("pdist(Tensor self, float p=2)")
        .composite([](const Arguments& op) { return aten("_pdist_forward", contiguous(op.tensor("self")), op["p"]); })
        .sample(ops::arguments("real(3,2)"));
    const ops::ReferenceOp table[] = {
        {"_weight_norm_interface(Tensor v, Tensor g, int dim=0)", "WeightNormInterfaceBackward0", "v g",
         "g v result1=1", normalizedWeight, "real(2,3), real(2,1)"},
        {"_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, int[] sumdim, int "
         "unroll_dim=1)",
         "TrilinearBackward0", "i1 i2 i3", "i1:i2,i3 i2:i1,i3 i3:i1,i2", trilinear,
         "real(2,3), real(2,3,2), real(2,2), [1, 3], [0], [1, 2], [2, 3]"},
        {"_pdist_forward(Tensor self, float p=2)", "PdistBackward0", "self", "self result=0", pairwiseDistances,
         "real(3,2)"},
        {"multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, int "
         "reduction=Mean)",
         "MultiMarginLossBackward0", "self", "self target weight", multiMargin, "real(2,3), index<3>(2), 2"},
        {"_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None)",
         "GroupedMmBackward0", "self mat2", "mat2:self offs self:mat2", groupedProduct},
        {.schema = "mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, "
                   "Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, "
                   "int mode, int hidden_size, int num_layers, bool has_biases, bool bidirectional, bool batch_first, "
                   "bool train)",
         .node = "MkldnnRnnLayerBackward0",
         .inputs = "input weight0 weight1 weight2 weight3 hx_ cx_",
         .saves = "cx_ hx_ input weight0 weight1 weight2 weight3 result0=0 result1=1 result2=2 result3=3",
         .reference = lstmLayer,
         .differentiableOutputs = 3,
         .workspaces = 1},
    };
    for (const ops::ReferenceOp& op : table) {
        ops::defineByReference(registry, op);
    }
}

} // namespace retrograde::nn
