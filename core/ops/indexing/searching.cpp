// Ops that give positions and counts. No gradient flows through them.

#include "core/ops/creation/options.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

/// For each value, where it would go in its row of `sorted`, or in the only row.
void outputPlaces(OpCall& op, const Array& sorted, const Array& values, bool after) {
    const bool sharesRows = sorted.dim() == values.dim() && sorted.dim() > 0 &&
                            std::equal(sorted.sizes.begin(), sorted.sizes.end() - 1, values.sizes.begin());
    if (sorted.dim() != 1 && !sharesRows) {
        refuse("cannot search boundaries of shape {} for values of shape {}", shapeText(sorted.sizes),
               shapeText(values.sizes));
    }
    const Array places = op.output(values.sizes, op["out_int32"].boolean() ? DType::Int32 : DType::Int64);
    if (!op.hasValues()) {
        return;
    }
    const std::vector<double> boundaries = sorted.toDoubles();
    const std::vector<double> wanted = values.toDoubles();
    const std::int64_t length = sorted.size(-1);
    for (std::int64_t i = 0; i < std::ssize(wanted); ++i) {
        const double* row = boundaries.data() + (sorted.dim() == 1 ? 0 : i / values.size(-1) * length);
        const auto comesBefore = [&](double boundary) {
            return after ? !(boundary > wanted[i]) : !(boundary >= wanted[i]);
        };
        places.mutableData<std::int64_t>()[i] = std::partition_point(row, row + length, comesBefore) - row;
    }
}

void searchSorted(OpCall& op) {
    if (!op["sorter"].isNone()) {
        throw Unsupported("searchsorted with a sorter is not supported");
    }
    const bool after = op["right"].boolean() || (!op["side"].isNone() && op["side"].string() == "right");
    outputPlaces(op, op.array("sorted_sequence"), op.array("self"), after);
}

void countBins(OpCall& op) {
    const Array self = op.array("self");
    const Tensor& weights = op.tensor("weights");
    if (self.dim() != 1 || !isInteger(self.dtype) || (weights && weights.sizes() != self.sizes) ||
        op["minlength"].integer() < 0) {
        refuse("bincount needs a vector of integers, weights of the same shape, and a length of 0 or more");
    }
    requireValues(op);
    const std::vector<std::int64_t> bins = self.toIntegers();
    std::int64_t length = op["minlength"].integer();
    for (const std::int64_t bin : bins) {
        if (bin < 0) {
            refuse("bincount cannot count the negative number {}", bin);
        }
        length = std::max(length, bin + 1);
    }
    const std::vector<double> amounts = weights ? weights.array().toDoubles() : std::vector(bins.size(), 1.0);
    const Array totals = Array::zeros({length}, DType::Float64);
    for (std::size_t i = 0; i < bins.size(); ++i) {
        totals.mutableData<double>()[bins[i]] += amounts[i];
    }
    const DType weighted = weights && weights.dtype() == DType::Float32 ? DType::Float32 : DType::Float64;
    op.setOutput(totals.packed(weights ? weighted : DType::Int64));
}

void isIn(OpCall& op) {
    const Array result = op.output(op.tensor("elements").sizes(), DType::Bool);
    if (op.hasValues()) {
        std::vector<double> members = op.array("test_elements").toDoubles();
        std::erase_if(members, [](double x) { return std::isnan(x); });
        std::sort(members.begin(), members.end());
        const std::vector<double> elements = op.array("elements").toDoubles();
        std::transform(elements.begin(), elements.end(), result.mutableData<bool>(),
                       [&, inverts = op["invert"].boolean()](double x) {
                           return (!std::isnan(x) && std::binary_search(members.begin(), members.end(), x)) != inverts;
                       });
    }
}

Tensor triangleIndices(const Arguments& op) {
    const Tensor all = aten("ones", Shape{op["row"].integer(), op["col"].integer()}, DType::Bool);
    const Tensor places = aten("nonzero", aten(op.schema().name.substr(0, 4), all, op["offset"]));
    return to(aten("clone", aten("t", places), "contiguous_format"), dtypeOr(op, DType::Int64));
}

} // namespace

void defineSearchOps(Registry& registry) {
    registry
        .op("searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, str? "
            "side=None, Tensor? sorter=None)")
        .forward(searchSorted)
        .sample(arguments("longs(-1,0,0,1), real(2,3)"))
        .sample(arguments("longs(-1,0,0,1), longs(0,1,5), True, True"));
    registry.op("bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False)")
        .forward([](OpCall& op) { outputPlaces(op, op.array("boundaries"), op.array("self"), op["right"].boolean()); })
        .sample(arguments("real(2,3), longs(-1,0,1)"));
    registry.op("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0)")
        .forward(countBins)
        .sample(arguments("index<4>(6), None, 5"))
        .sample(arguments("index<4>(6), real(6)"));
    registry
        .op("isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool assume_unique=False, bool invert=False)")
        .forward(isIn)
        .sample(arguments("index<5>(2,3), longs(3,0)"));
    for (const char* name : {"tril_indices", "triu_indices"}) {
        registry.op(withOptions(fmt::format("{}(int row, int col, int offset=0, *, ", name), ")", "long"))
            .composite(triangleIndices)
            .sample(arguments("3, 4, 1"));
    }
}

} // namespace retrograde::ops
