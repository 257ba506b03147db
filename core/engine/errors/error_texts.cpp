#include "core/engine/errors/error_texts.h"

#include <algorithm>
#include <charconv>

namespace retrograde {
namespace {

using Kind = FaultKind;
using Detail = FaultDetail;

struct Sign {
    std::string_view words;
    Kind kind;
    Detail detail = Detail::None;
};

/// The first sign that fits counts, here and then in the next table.
constexpr Sign kModelled[] = {
    {"has been modified by an inplace operation", Kind::SavedTensorModified},
    {"through the graph a second time", Kind::GraphFreed},
    {"has been detached in-place", Kind::SavedTensorDetached},
    {"marked as dirty during", Kind::MarkDirtyMisuse},
    {"cannot return more than one Tensor", Kind::MarkDirtyMisuse},
    {"only for scalar outputs", Kind::NonScalarRoot},
    {"only for real scalar outputs", Kind::DtypeMismatch, Detail::ComplexRoot},
    {"Mismatch in dtype: grad_output", Kind::DtypeMismatch, Detail::SeedType},
    {"Mismatch in shape: grad_output", Kind::SeedShapeMismatch},
    {"does not have a grad_fn", Kind::NoGradPath, Detail::RootNeedsNoGrad},
    {"differentiated Tensors does not require", Kind::NoGradPath, Detail::InputNeedsNoGrad},
    {"can't retain_grad on", Kind::NoGradPath, Detail::WatchedNeedsNoGrad},
    {"not have been used in the graph", Kind::UnusedInput},
    {"leaf Variable that requires grad", Kind::LeafModified},
    {"moved into the graph interior", Kind::LeafModified},
    {"is being modified inplace", Kind::ViewModified},
    {"of its base has been modified", Kind::ViewModified},
    {"a single memory location", Kind::OverlappingWrite},
    {"expected shape compatible with", Kind::InvalidGradient, Detail::WrongShape},
    {"incorrect number of gradients", Kind::InvalidGradient, Detail::WrongCount},
    {"forward input was not a Variable", Kind::InvalidGradient, Detail::NotATensor},
    {"has changed the size of value", Kind::InvalidGradient, Detail::FromHook},
    {"has changed the type of value", Kind::InvalidGradient, Detail::FromHook},
    {"an incorrect number of values", Kind::InvalidGradient, Detail::FromHook},
    {"Inference tensors cannot be saved", Kind::InferenceTensor},
    {"inference tensor outside", Kind::InferenceTensor},
};

constexpr Sign kRecordedOnly[] = {
    {"support the deepcopy protocol", Kind::NonLeafUse, Detail::DeepCopied},
    {"optimize a non-leaf", Kind::NonLeafUse, Detail::Optimized},
    {"numpy() on Tensor that requires grad", Kind::NonLeafUse, Detail::TurnedIntoArray},
    {"Can't export tensors that require grad", Kind::NonLeafUse, Detail::TurnedIntoArray},
    {"requires_grad flags of leaf", Kind::NonLeafUse, Detail::FlagSet},
    {"serialize non-leaf tensor", Kind::NonLeafUse, Detail::SentToProcess},
    {"registered on non-leaf", Kind::NonLeafUse, Detail::AccumulationHooked},
    {"dtype can require gradients", Kind::DtypeMismatch, Detail::IntegerGrad},
    {"data set to a tensor that requires", Kind::DtypeMismatch, Detail::AssignedData},
    {"have incompatible tensor type", Kind::DtypeMismatch, Detail::AssignedData},
    {"assign a gradient with dtype", Kind::DtypeMismatch, Detail::AssignedGrad},
    {"assigned grad has data of a different type", Kind::DtypeMismatch, Detail::AssignedGrad},
    {"assign a gradient of size", Kind::SeedShapeMismatch, Detail::AssignedGrad},
    {"assigned grad has data of a different size", Kind::SeedShapeMismatch, Detail::AssignedGrad},
    {"If `is_grads_batched=True`", Kind::SeedShapeMismatch},
    {" tensors and ", Kind::SeedShapeMismatch, Detail::SeedCount},
    {"register a hook on a tensor that doesn't", Kind::NoGradPath, Detail::WatchedNeedsNoGrad},
    {"gradient edge for a Tensor that does not", Kind::NoGradPath, Detail::WatchedNeedsNoGrad},
    {"resize variables that require", Kind::LeafModified, Detail::Resized},
    {"detach views in-place", Kind::ViewModified, Detail::ViewDetached},
    {"mark_dirty can only accept", Kind::MarkDirtyMisuse},
    {"expected Variable or None", Kind::InvalidGradient, Detail::NotATensor},
    {"returned an invalid gradient", Kind::InvalidGradient, Detail::WrongPlace},
    {"input_is_complex == grad_is_complex", Kind::InvalidGradient, Detail::WrongPlace},
    {"but hook returned", Kind::InvalidGradient, Detail::FromHook},
    {"hook returned an invalid number", Kind::InvalidGradient, Detail::FromHook},
    {"@once_differentiable", Kind::NotDifferentiable, Detail::OnceDifferentiable},
    {"does not currently support double backward", Kind::NotDifferentiable, Detail::CompiledOnce},
    {"only be called in training mode", Kind::NotDifferentiable, Detail::RanInEval},
    {"either the backward or vjp method", Kind::NotDifferentiable, Detail::NoBackward},
    {"functions with out=... arguments", Kind::NotDifferentiable, Detail::OutArgument},
    {"not differentiable with respect to argument", Kind::NotDifferentiable, Detail::ConstantArgument},
    {"derivative for ", Kind::NotDifferentiable, Detail::NoDerivative},
    {"incompatible with .grad()", Kind::CheckpointMismatch, Detail::ReentrantUnderGrad},
    {"not compatible with .grad()", Kind::CheckpointMismatch, Detail::ReentrantUnderGrad},
    {"none of output has requires_grad", Kind::CheckpointMismatch, Detail::NoOutputNeedsGrad},
    {"torch.utils.checkpoint: ", Kind::CheckpointMismatch},
    {"Inference tensors do not track", Kind::InferenceTensor},
    {"non-empty donated buffers", Kind::ForwardRaised, Detail::DonatedBuffer},
    {"Expected to have finished reduction", Kind::ForwardRaised, Detail::ReductionUnfinished},
    {"mark a variable ready only once", Kind::ForwardRaised, Detail::ReducedTwice},
    {"Connection closed by peer", Kind::ForwardRaised, Detail::PeerLost},
    {"Connection reset by peer", Kind::ForwardRaised, Detail::PeerLost},
    {"Timed out waiting", Kind::ForwardRaised, Detail::PeerLost},
    {"collective operation timeout", Kind::ForwardRaised, Detail::PeerLost},
    {"gloo/transport", Kind::ForwardRaised, Detail::PeerLost},
    {"NCCL communicator was aborted", Kind::ForwardRaised, Detail::PeerLost},
    {"can't allocate memory", Kind::ForwardRaised, Detail::OutOfMemory},
    {" out of memory", Kind::ForwardRaised, Detail::OutOfMemory},
    {"returned nan values in", Kind::ForwardRaised, Detail::AnomalyNan},
};

bool has(std::string_view text, std::string_view words) {
    return text.find(words) != std::string_view::npos;
}

/// Empty if the words are not there.
std::string_view after(std::string_view text, std::string_view words) {
    const std::size_t at = text.find(words);
    return at == std::string_view::npos ? std::string_view() : text.substr(at + words.size());
}

/// The name that a text begins with, without quotes or `aten::`.
std::string_view leadingName(std::string_view text) {
    for (const std::string_view prefix : {"'", "aten::"}) {
        if (text.starts_with(prefix)) {
            text.remove_prefix(prefix.size());
        }
    }
    return text.substr(0, text.find_first_of("': "));
}

/// Two signs are common words, which count only beside some others.
bool fits(const Sign& sign, std::string_view message) {
    if (!has(message, sign.words)) {
        return false;
    }
    if (sign.detail == Detail::SeedCount) {
        return message.starts_with("got ") && message.ends_with(" gradients");
    }
    return sign.detail != Detail::NoDerivative || has(message, "not implemented");
}

template <std::size_t Count>
const Sign* findSign(const Sign (&signs)[Count], std::string_view message) {
    const Sign* found = std::ranges::find_if(signs, [&](const Sign& sign) { return fits(sign, message); });
    return found == std::end(signs) ? nullptr : found;
}

} // namespace

ErrorReading readError(Symbol exception, std::string_view message) {
    ErrorReading reading;
    const Sign* modelled = findSign(kModelled, message);
    if (const Sign* sign = modelled != nullptr ? modelled : findSign(kRecordedOnly, message)) {
        reading = {.kind = sign->kind, .detail = sign->detail, .isModelled = modelled != nullptr};
    } else if (exception == "OutOfMemoryError" || exception == "MemoryError") {
        reading.detail = Detail::OutOfMemory;
    } else if (exception == "TypeError" || exception == "AttributeError") {
        reading.detail = has(message, "NoneType") ? Detail::NoneOperand : Detail::None;
    } else {
        reading.speaksOfTypes = has(message, "type") || has(message, "Type");
    }
    if (reading.detail == Detail::NoDerivative) {
        reading.name = leadingName(after(message, "derivative for "));
    } else if (reading.detail == Detail::ConstantArgument) {
        reading.name = leadingName(after(message, "respect to argument "));
    } else if (reading.kind == Kind::UnusedInput) {
        const std::string_view rest = after(message, "at index ");
        if (std::size_t position = 0; std::from_chars(rest.begin(), rest.end(), position).ec == std::errc()) {
            reading.position = position;
        }
    }
    return reading;
}

} // namespace retrograde
