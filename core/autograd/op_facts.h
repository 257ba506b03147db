#pragma once

// What the analyses know about an op. Each fact is declared with the op's definition, and found with `factsOf`.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace retrograde {

enum OpTrait : std::uint32_t {
    kPointwise = 1U << 0,
    kReduction = 1U << 1,
    /// Draws from the generator. A replay takes its recorded result.
    kRandom = 1U << 2,
    /// Matrix products, convolutions, fused attention.
    kHeavy = 1U << 3,
    /// Reads no tensor's values (`zeros`, `ones_like`), so it has values even if its arguments have none.
    kFactory = 1U << 4,
    /// Its views may not be written in place, and go stale when the base is (`split`, `unbind`).
    kMultiOutputView = 1U << 5,
    /// Its results alias the input, but autograd treats them as fresh (`_unsafe_view`, `unsafe_split`).
    kUntrackedView = 1U << 6,
    /// In place, it accepts a target whose elements overlap (`fill_`, `zero_`, `masked_fill_`, `index_put_`).
    kAllowsOverlap = 1U << 7,
    /// Fills `self` without reading it (`copy_`, `fill_`, `zero_`, `normal_`).
    kOverwritesSelf = 1U << 8,
    /// Reads its operand's one value before it writes, so that value may lie in the target (`fill_`).
    kReadsOneValue = 1U << 9,
    /// Its result has the values of its second argument (`copy_`).
    kCopiesSource = 1U << 10,
    /// Its result is its argument itself (`lift_fresh`).
    kIdentity = 1U << 11,
    /// A sum or a difference of its two arguments.
    kAdditive = 1U << 12,
    /// Leaves elements out, and its derivative sends them a gradient of 0 (`where`, `masked_fill`, `index`).
    kMasks = 1U << 13,
    /// A softmax or its logarithm, which is NaN on a row of `-inf`.
    kSoftmax = 1U << 14,
    /// A gradient scaler's search for overflows.
    kChecksOverflow = 1U << 15,
    /// Does the same to each item of its lists (`_foreach_add_`, `_fused_adam_`).
    kMultiTensor = 1U << 16,
    /// Its second argument is the shape of its result, in which one size may be -1.
    kReshapes = 1U << 17,
    /// How many results it has depends on the shape of its input (`split`, `unbind`).
    kSplits = 1U << 18,
    /// Its derivative is 0 everywhere (`round`, `sign`). For `div`, only if a rounding mode is given.
    kFlat = 1U << 19,
    /// A product, a quotient or a negation.
    kScales = 1U << 20,
    /// Can turn a difference into a measure of error (`pow`, `abs`, `mse_loss`).
    kMeasuresError = 1U << 21,
    /// Compares a prediction with a target, element by element.
    kElementwiseLoss = 1U << 22,
    /// Inserts a dimension of size 1.
    kAddsDimension = 1U << 23,
    /// Only a GPU has a kernel for it.
    kDeviceOnly = 1U << 24,
    /// It exchanges tensors with other ranks.
    kCollective = 1U << 25,
    /// Its results hang on signs or on rounding, as a decomposition's do, so a replay takes PyTorch's.
    kUnstable = 1U << 26,

    // The classes of PyTorch's partitioner. It takes a pointwise op for cheap unless a tag says otherwise.

    /// A view that costs nothing to recompute. To the partitioner, `transpose` and `unbind` are not such views.
    kFreeView = 1U << 28,
    kCheap = 1U << 29,
    kNotCheap = 1U << 30,
    /// Whatever makes its inputs is fused into it (`cat`).
    kFusesInputs = 1U << 31,
};

/// Bounds on one argument within which an op's value and its derivative are finite in single precision.
struct Domain {
    std::size_t argument = 0;
    std::optional<double> low;
    std::optional<double> high;
};

/// How a person calls an op in Python.
struct Spelling {
    enum class Form : std::uint8_t {
        /// Only by its exact overload, under `torch.ops`.
        Overload,
        /// `x.name(...)`, with the op's own parameters.
        Method,
        /// `torch.name(...)`, with the op's own parameters.
        Function,
    };
    /// A shorter way to write some calls.
    enum class Idiom : std::uint8_t {
        None,
        /// `x + y`, with `word` between the operands.
        Operator,
        /// `x.word(y)`, which leaves the later arguments out.
        Renamed,
        /// `x.to(dtype)`
        Cast,
        /// `x[i]`
        Index,
        /// `x[:, a:b]`
        Slice,
    };

    Form form = Form::Overload;
    Idiom idiom = Idiom::None;
    std::string_view word;

    constexpr Spelling withIdiom(Idiom shorter) const { return {form, shorter, {}}; }
    constexpr Spelling withOperator(std::string_view symbol) const { return {form, Idiom::Operator, symbol}; }
    constexpr Spelling knownAs(std::string_view method) const { return {form, Idiom::Renamed, method}; }
    constexpr bool isSubscript() const { return idiom == Idiom::Index || idiom == Idiom::Slice; }
};

inline constexpr Spelling kOverload{Spelling::Form::Overload, Spelling::Idiom::None, {}};
inline constexpr Spelling kMethod{Spelling::Form::Method, Spelling::Idiom::None, {}};
inline constexpr Spelling kFunction{Spelling::Form::Function, Spelling::Idiom::None, {}};

/// How the multiplications and additions of a heavy op are counted.
enum class Arithmetic : std::uint8_t {
    /// One for each element that it touches.
    Elements,
    /// A product of its first two arguments.
    Product,
    /// A product of its second and third arguments, which is added to the first.
    AddedProduct,
    Convolution,
    Attention,
};

/// The positions of batch norm's running statistics, which in training it updates and does not use.
struct RunningStatistics {
    std::size_t mean = 3;
    std::size_t variance = 4;
    /// The position of the flag that says so. Without one, the op always trains.
    std::optional<std::size_t> training = 5;
};

/// How an op typically comes to give a NaN or an infinity from finite inputs.
enum class Hazard : std::uint8_t {
    None,
    /// A target is too long for its input.
    CtcLengths,
    /// Its derivative divides by the gaps between singular values or eigenvalues.
    RepeatedSpectrum,
    SingularMatrix,
    /// A mean over no elements.
    MeanOfKept,
    Quotient,
    /// A variance of too few elements, or a deviation of equal ones.
    Spread,
};

struct OpFacts {
    std::uint32_t tags = 0;
    Spelling spelling = kOverload;
    std::optional<Domain> domain = std::nullopt;
    Arithmetic arithmetic = Arithmetic::Elements;
    std::optional<RunningStatistics> statistics = std::nullopt;
    Hazard hazard = Hazard::None;

    bool has(OpTrait tag) const { return (tags & tag) != 0; }
    /// Whether the result depends on the values of the first argument.
    bool readsSelf() const { return !has(kFactory) && !has(kOverwritesSelf); }
};

} // namespace retrograde
