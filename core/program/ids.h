#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace retrograde {

/// An index into one kind of table. The default is "none", which sorts after every real id, so an
/// event that never happened compares as later than any that did.
template <class Tag>
struct Id {
    static constexpr std::uint32_t kNone = UINT32_MAX;
    std::uint32_t index = kNone;

    constexpr Id() = default;
    constexpr explicit Id(std::size_t position) : index(static_cast<std::uint32_t>(position)) {}

    constexpr explicit operator bool() const { return index != kNone; }
    constexpr auto operator<=>(const Id&) const = default;
};

/// A vector indexed by its own kind of id.
template <class IdType, class Row>
class Table : public std::vector<Row> {
public:
    Row& operator[](IdType id) { return std::vector<Row>::operator[](id.index); }
    const Row& operator[](IdType id) const { return std::vector<Row>::operator[](id.index); }

    IdType add(Row row) {
        this->push_back(std::move(row));
        return IdType(this->size() - 1);
    }
    IdType nextId() const { return IdType(this->size()); }
    IdType idOf(const Row& row) const { return IdType(static_cast<std::size_t>(&row - this->data())); }
};

using FileId = Id<struct FileTag>;
using StackId = Id<struct StackTag>;
/// A tensor variable of a Program.
using Register = Id<struct RegisterTag>;
using InstructionId = Id<struct InstructionTag>;
using BlockId = Id<struct BlockTag>;
using CallbackId = Id<struct CallbackTag>;

} // namespace retrograde

template <class Tag>
struct std::hash<retrograde::Id<Tag>> {
    std::size_t operator()(retrograde::Id<Tag> id) const noexcept { return id.index; }
};
