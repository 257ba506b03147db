// The bytes never leave the process, so they have no version and are not checked.

#include "core/program/instruction_table.h"

#include "core/program/observation.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace retrograde {
namespace {

enum class OperandKind : std::uint8_t { None, Tensor, Bool, Integer, Real, DType, String, Integers, Reals, List };
enum class Kept : std::uint8_t { Not, Packed, Whole };

/// Each field as a number of seven bits a byte.
class Packer {
public:
    explicit Packer(std::vector<std::uint8_t>& bytes) : bytes_(bytes) {}

    /// Appends what is still in the buffer.
    [[gnu::noinline]] void flush() { bytes_.insert(bytes_.end(), buffer_, buffer_ + std::exchange(buffered_, 0)); }

    template <class... Fields>
    void operator()(const Fields&... fields) {
        (put(fields), ...);
    }

    template <class List, class Each>
    void list(const List& items, Each each) {
        put(items.size());
        std::for_each(items.begin(), items.end(), each);
    }

    template <class Held>
    bool has(const std::optional<Held>& held) {
        put(held.has_value());
        return held.has_value();
    }

private:
    template <class Number>
        requires std::integral<Number> || std::is_enum_v<Number>
    [[gnu::always_inline]] void put(Number number) {
        constexpr std::size_t kLongestNumber = 10;
        if (buffered_ > sizeof buffer_ - kLongestNumber) [[unlikely]] {
            flush();
        }
        std::uint8_t* next = buffer_ + buffered_;
        auto rest = static_cast<std::uint64_t>(number);
        for (; rest >= 0x80; rest >>= 7) {
            *next++ = static_cast<std::uint8_t>(rest | 0x80);
        }
        *next++ = static_cast<std::uint8_t>(rest);
        buffered_ = static_cast<std::size_t>(next - buffer_);
    }
    void put(double number) { put(std::bit_cast<std::uint64_t>(number)); }
    void put(Symbol symbol) { put(symbol.number()); }
    /// None wraps around to zero, which takes one byte.
    template <class Tag>
    void put(Id<Tag> id) {
        put(id.index + 1);
    }
    template <std::ranges::range List>
    void put(const List& items) {
        list(items, [&](const auto& item) { put(item); });
    }

    void put(const Operand& operand) {
        if (operand.isTensor()) {
            (*this)(OperandKind::Tensor, operand.tensor());
        } else if (operand.isNone()) {
            put(OperandKind::None);
        } else if (operand.is<double>()) {
            (*this)(OperandKind::Real, operand.real());
        } else if (operand.isNumber()) {
            (*this)(operand.is<bool>() ? OperandKind::Bool : OperandKind::Integer, operand.integer());
        } else if (operand.is<DType>()) {
            (*this)(OperandKind::DType, operand.dtype());
        } else if (operand.is<std::string>()) {
            (*this)(OperandKind::String, operand.string());
        } else if (operand.is<Operand::Integers>()) {
            (*this)(OperandKind::Integers, operand.integers());
        } else if (operand.isTensorList()) {
            (*this)(OperandKind::List, operand.tensors());
        } else {
            (*this)(OperandKind::Reals, operand.reals());
        }
    }

    std::vector<std::uint8_t>& bytes_;
    std::uint8_t buffer_[128];
    std::size_t buffered_ = 0;
};

class Unpacker {
public:
    explicit Unpacker(const std::uint8_t* bytes) : next_(bytes) {}

    template <class... Fields>
    void operator()(Fields&... fields) {
        (take(fields), ...);
    }

    template <class List, class Each>
    void list(List& items, Each each) {
        items.resize(next<std::size_t>());
        std::for_each(items.begin(), items.end(), each);
    }

    template <class Held>
    bool has(std::optional<Held>& held) {
        if (!next<bool>()) {
            held.reset();
        } else if (!held) {
            held.emplace();
        }
        return held.has_value();
    }

    template <class Field>
    Field next() {
        Field field{};
        take(field);
        return field;
    }

private:
    template <class Number>
        requires std::integral<Number> || std::is_enum_v<Number>
    [[gnu::always_inline]] void take(Number& number) {
        std::uint64_t bits = 0;
        int shift = 0;
        for (; *next_ >= 0x80; shift += 7) {
            bits |= std::uint64_t{*next_++ & 0x7FU} << shift;
        }
        number = static_cast<Number>(bits | std::uint64_t{*next_++} << shift);
    }
    void take(double& number) { number = std::bit_cast<double>(next<std::uint64_t>()); }
    void take(Symbol& symbol) { symbol = Symbol::numbered(next<std::uint32_t>()); }
    template <class Tag>
    void take(Id<Tag>& id) {
        id.index = next<std::uint32_t>() - 1;
    }
    template <std::ranges::range List>
    void take(List& items) {
        list(items, [&](auto& item) { take(item); });
    }
    void take(Operand& operand) { operand = nextOperand(); }

    Operand nextOperand() {
        switch (next<OperandKind>()) {
        case OperandKind::None:
            break;
        case OperandKind::Tensor:
            return next<Register>();
        case OperandKind::Bool:
            return next<bool>();
        case OperandKind::Integer:
            return next<std::int64_t>();
        case OperandKind::Real:
            return next<double>();
        case OperandKind::DType:
            return next<DType>();
        case OperandKind::String:
            return next<std::string>();
        case OperandKind::Integers:
            return next<Operand::Integers>();
        case OperandKind::Reals:
            return next<Operand::Reals>();
        case OperandKind::List:
            return next<Operand::List>();
        }
        return {};
    }

    const std::uint8_t* next_;
};

// Each of the next three lists the fields once, for a Packer and an Unpacker alike.

void codeInstruction(auto& code, auto& instruction) {
    code(instruction.opcode, instruction.stack, instruction.caught, instruction.name, instruction.operands,
         instruction.outputs, instruction.body, instruction.callback);
}

void codeTensor(auto& code, auto& tensor) {
    code(tensor.array.sizes, tensor.array.strides, tensor.array.offset, tensor.array.dtype, tensor.version,
         tensor.requiresGrad, tensor.exists, tensor.isInference, tensor.nonFinite, tensor.device, tensor.node);
}

void codeObservation(auto& code, auto& observation) {
    code(observation.recorded, observation.isView, observation.isRegion, observation.isForeseen, observation.isExotic,
         observation.keywords, observation.versions);
    code.list(observation.outputs, [&](auto& output) { codeTensor(code, output); });
    code.list(observation.written, [&](auto& target) {
        code(target.tensor);
        codeTensor(code, target.seen);
    });
    code.list(observation.nodes, [&](auto& node) {
        code(node.key, node.name);
        code.list(node.edges, [&](auto& edge) { code(edge.key, edge.name, edge.port); });
        if (code.has(node.slots)) {
            code.list(*node.slots, [&](auto& slot) { code(slot.name, slot.tensor, slot.version); });
        }
    });
}

/// Whether codeObservation covers all of it.
bool isPlain(const Observation& observation) {
    const auto hasValues = [](const ObservedTensor& tensor) { return tensor.array.buffer || tensor.packed; };
    return !observation.error && !observation.backward && observation.reloads.empty() &&
           std::ranges::none_of(observation.outputs, hasValues) &&
           std::ranges::none_of(observation.written, hasValues, &ObservedValues::seen) &&
           std::ranges::all_of(observation.nodes, [](const ObservedNode& node) { return node.gradients.empty(); });
}

} // namespace

InstructionId InstructionTable::add(const Instruction& instruction) {
    const InstructionId id = reserve();
    set(id, instruction);
    return id;
}

InstructionId InstructionTable::reserve() {
    starts_.push_back(SIZE_MAX);
    return InstructionId(starts_.size() - 1);
}

void InstructionTable::set(InstructionId id, const Instruction& instruction) {
    starts_[id.index] = bytes_.size();
    Packer pack(bytes_);
    codeInstruction(pack, instruction);
    if (!instruction.observation) {
        pack(Kept::Not);
    } else if (instruction.opcode == Opcode::Op && isPlain(*instruction.observation)) {
        pack(Kept::Packed);
        codeObservation(pack, *instruction.observation);
    } else {
        pack(Kept::Whole, whole_.size());
        whole_.push_back(instruction.observation);
    }
    pack.flush();
}

const Instruction InstructionTable::operator[](InstructionId id) const { // NOLINT(readability-const-return-type)
    Instruction instruction;
    read(id, instruction);
    return instruction;
}

void InstructionTable::read(InstructionId id, Instruction& instruction) const {
    Unpacker unpack(&bytes_[starts_[id.index]]);
    codeInstruction(unpack, instruction);
    instruction.observation = nullptr;
    if (const Kept kept = unpack.next<Kept>(); kept == Kept::Whole) {
        instruction.observation = whole_[unpack.next<std::size_t>()];
    } else if (kept == Kept::Packed) {
        // A replay is done with one op's observation when it reads the next, whose lists then need no allocation.
        thread_local std::shared_ptr<Observation> last;
        if (last.use_count() != 1 || !isPlain(*last)) {
            last = std::make_shared<Observation>();
        }
        codeObservation(unpack, *last);
        instruction.observation = last;
    }
}

Opcode InstructionTable::opcodeOf(InstructionId id) const {
    return Unpacker(&bytes_[starts_[id.index]]).next<Opcode>();
}

StackId InstructionTable::stackOf(InstructionId id) const {
    Unpacker unpack(&bytes_[starts_[id.index]]);
    unpack.next<Opcode>();
    return unpack.next<StackId>();
}

} // namespace retrograde
