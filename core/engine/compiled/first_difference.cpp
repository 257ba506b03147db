// Within one site the compiler may compute anything, but what passes from one site to the next has its like in the
// source. So the search goes back from the wrong result, site by site, for as long as a site is given something wrong.

#include "core/engine/compiled/first_difference.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace retrograde::referee {
namespace {

constexpr double kSameFingerprint = 1e-5;

class DifferenceFinder {
public:
    struct Place {
        bool isInBackward = false;
        Register value;

        auto operator<=>(const Place&) const = default;
    };

    DifferenceFinder(const Givens& givens, const Outcome& halves, std::vector<Fingerprint> right)
        : region_(givens.region), call_(givens.call), halves_(halves), right_(std::move(right)),
          forwardMakers_(region_.forward.makers()),
          backwardMakers_(region_.backward ? region_.backward->makers() : Table<Register, int>()) {
        std::ranges::sort(right_, {}, &Fingerprint::norm);
    }

    InstructionId behind(Place wrong) {
        wrong = madeAt(wrong);
        for (Place earlier = wrong; earlier.value; earlier = wrongInputOfSite(wrong)) {
            wrong = earlier;
        }
        const int maker = wrong.value ? makerOf(wrong) : -1;
        return maker < 0 ? InstructionId() : (wrong.isInBackward ? call_.backwardOps : call_.forwardOps)[maker];
    }

private:
    int makerOf(Place place) const { return (place.isInBackward ? backwardMakers_ : forwardMakers_)[place.value]; }

    const GraphOp& opOf(Place place) const {
        return (place.isInBackward && region_.backward ? *region_.backward : region_.forward).ops[makerOf(place)];
    }

    /// What backward receives was made in forward.
    Place madeAt(Place place) const {
        const auto slot = std::ranges::find(region_.slots, place.value, &RegionSlot::received);
        return place.isInBackward && slot != region_.slots.end() ? Place{false, slot->value} : place;
    }

    bool isRight(Place place) const {
        const Array& values = (place.isInBackward ? halves_.backward : halves_.forward)[place.value];
        if (!values.hasValues() || !isDifferentiable(values.dtype)) {
            return true;
        }
        const Fingerprint own(values);
        const double slack = kSameFingerprint * own.norm;
        const auto first = std::ranges::lower_bound(right_, own.norm - slack, {}, &Fingerprint::norm);
        const auto last = std::ranges::upper_bound(right_, own.norm + slack, {}, &Fingerprint::norm);
        return std::any_of(first, std::max(first, last), [&](const Fingerprint& other) {
            return std::abs(other.sum - own.sum) <= slack * std::sqrt(static_cast<double>(own.count));
        });
    }

    /// With no value if all that the site is given is right.
    Place wrongInputOfSite(Place result) {
        if (makerOf(result) < 0) {
            return {};
        }
        const GraphOp& last = opOf(result);
        std::vector<Place> pending{result};
        while (!pending.empty()) {
            const Place place = pending.back();
            pending.pop_back();
            const GraphOp& op = opOf(place);
            // Gradients are summed between sites, and the sum is no fault of either.
            const bool isSum = op.isDerivative && op.name == "add.Tensor";
            const bool isBoundary = op.site != last.site || op.isDerivative != last.isDerivative;
            if (place != result && isBoundary && !isSum) {
                if (!isRight(place)) {
                    return place;
                }
                continue;
            }
            op.forEachInput([&](Register input) {
                const Place source = madeAt({place.isInBackward, input});
                if (makerOf(source) >= 0 && seen_.insert(source).second && !(isSum && isRight(source))) {
                    pending.push_back(source);
                }
            });
        }
        return {};
    }

    const Region& region_;
    const RegionCall& call_;
    const Outcome& halves_;
    std::vector<Fingerprint> right_;
    Table<Register, int> forwardMakers_;
    Table<Register, int> backwardMakers_;
    std::set<Place> seen_;
};

Register newValueOf(const CompiledGraph& graph, Register input) {
    const auto write = std::ranges::find(graph.ops, input, &GraphOp::target);
    const bool isCopy = write != graph.ops.end() && write->operands.size() > 1 && write->operands[1].isTensor();
    return isCopy ? write->operands[1].tensor() : Register();
}

} // namespace

InstructionId firstDifference(const Givens& givens, const Outcome& halves, Key wrong, std::vector<Fingerprint> right) {
    std::erase_if(right, [](const Fingerprint& each) { return !std::isfinite(each.norm); });
    const Region& region = givens.region;
    DifferenceFinder finder(givens, halves, std::move(right));
    if (wrong.first == RegionMismatch::Subject::Gradient && region.backward) {
        return finder.behind({true, region.backward->outputs[wrong.second]});
    }
    const bool isUpdate = wrong.first == RegionMismatch::Subject::Update;
    return finder.behind({false, isUpdate ? newValueOf(region.forward, region.forward.inputs[wrong.second])
                                          : region.forward.outputs[wrong.second]});
}

} // namespace retrograde::referee
