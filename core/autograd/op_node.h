#pragma once

#include "core/autograd/saved.h"

namespace retrograde {

/// The node of an op in the registry.
struct OpNode final : Node {
    /// A tensor argument, or one item of a list.
    struct Item {
        /// Null for None.
        const Layout* layout = nullptr;
        std::uint32_t edge = UINT32_MAX;
    };

    OpNode(Runtime& owner, const OpDef& definition, const Values& arguments);
    // The first two come before the kernel, the third after it.
    void collectEdges(const Values& arguments);
    void saveInputs(const Values& arguments);
    void saveOutputs(const Tensors& outputs);

    Tensors apply(Tensors& gradients) override;
    void release(CallId by) override;
    void clear() override;

    std::size_t itemCount(std::size_t argument) const { return firstItem[argument + 1] - firstItem[argument]; }
    const Item& item(std::string_view argument, std::size_t index) const;

    const OpDef& op;
    /// The arguments, with None in the place of tensors.
    Values settings;
    boost::container::small_vector<Item, 2> items;
    boost::container::small_vector<std::uint32_t, 6> firstItem;
    /// In the order of OpDef::slots, with one for each item of a list.
    std::vector<SavedSlot> slots;
    boost::container::small_vector<std::uint32_t, 4> firstSlot{0};
};

} // namespace retrograde
