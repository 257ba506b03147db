#include "core/engine/errors/causes.h"

#include "core/autograd/history.h"

#include <algorithm>
#include <ranges>

namespace retrograde {
namespace {

/// A `.grad` that was None is taken for the None in a later line's error if at most so many ops lie between.
constexpr std::size_t kMostOpsSinceRead = 16;

bool isNameCharacter(char character) {
    return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

bool mentions(std::string_view code, std::string_view name) {
    for (std::size_t at = code.find(name); !name.empty() && at != std::string_view::npos;
         at = code.find(name, at + 1)) {
        const std::size_t end = at + name.size();
        if ((at == 0 || !isNameCharacter(code[at - 1])) && (end == code.size() || !isNameCharacter(code[end]))) {
            return true;
        }
    }
    return false;
}

/// "mkldnn_rnn_layer" for both `mkldnn_rnn_layer.default` and `_mkldnn_rnn_layer_backward`.
std::string_view stemOf(std::string_view op) {
    op = op.substr(0, std::min({op.find('.'), op.find("_forward"), op.find("_backward")}));
    return op.substr(std::min(op.find_first_not_of('_'), op.size()));
}

class CauseFinder {
public:
    CauseFinder(Runtime& runtime, Failure& failure, const ErrorReading& reading, const ErrorSite& site)
        : runtime_(runtime), trace_(runtime.trace()), failure_(failure), reading_(reading), site_(site) {}

    void find() {
        switch (reading_.kind) {
        case FaultKind::SavedTensorModified:
        case FaultKind::GraphFreed:
        case FaultKind::SavedTensorDetached:
            return failure_.call ? findSlotOfNode() : findSlotReadFromPython();
        case FaultKind::NonScalarRoot:
            return pick([](const Tensor& root) { return root.numel() != 1; });
        case FaultKind::NoGradPath:
            return pick([](const Tensor& tensor) { return !tensor.requiresGrad(); });
        case FaultKind::UnusedInput:
            return findUnusedInput();
        case FaultKind::LeafModified:
        case FaultKind::NonLeafUse:
            return pick([](const Tensor& tensor) { return tensor.requiresGrad(); });
        case FaultKind::ViewModified:
            return findView();
        case FaultKind::OverlappingWrite:
            return findOverlap();
        case FaultKind::InferenceTensor:
            return pick([](const Tensor& tensor) { return tensor.isInference(); });
        case FaultKind::SeedShapeMismatch:
        case FaultKind::DtypeMismatch:
            return takeFirstTwo();
        case FaultKind::InvalidGradient:
            failure_.blame = failure_.run ? trace_.runs[failure_.run].returnedAt : StackId();
            return;
        case FaultKind::NotDifferentiable:
            return findMissingDerivative();
        case FaultKind::MarkDirtyMisuse:
        case FaultKind::CheckpointMismatch:
            return;
        case FaultKind::BackwardRaised:
        case FaultKind::ForwardRaised:
            return reading_.detail == FaultDetail::NoneOperand ? findMissingGrad() : findMixedTypes();
        }
    }

private:
    template <class Test>
    Tensor firstThat(Test test) const {
        const auto found = std::ranges::find_if(site_.tensors, test);
        return found == site_.tensors.end() ? Tensor() : *found;
    }

    template <class Test>
    void pick(Test test) {
        failure_.tensor = firstThat(test).id();
    }

    void takeFirstTwo() {
        const std::vector<Tensor>& tensors = site_.tensors;
        if (reading_.detail != FaultDetail::SeedCount && !tensors.empty()) {
            failure_.tensor = tensors[0].id();
            failure_.other = tensors.size() > 1 ? tensors[1].id() : TensorId();
        }
    }

    bool isAtFault(const SlotRecord& slot) const {
        if (reading_.kind == FaultKind::GraphFreed) {
            return static_cast<bool>(slot.released);
        }
        const bool isOverwritten = slot.keeping == Keeping::Checked && runtime_.version(slot.counter) != slot.version;
        return reading_.kind == FaultKind::SavedTensorModified && isOverwritten;
    }

    void blameSlot(const SlotRecord& slot) {
        failure_.slot = trace_.slots.idOf(slot);
        failure_.tensor = slot.tensor;
    }

    void findSlotOfNode() {
        if (!failure_.node) {
            return;
        }
        const NodeId wrapped = trace_.nodes[failure_.node].wrapped;
        const NodeId owner = wrapped ? wrapped : failure_.node;
        for (const SlotRecord& slot : trace_.slots) {
            if (slot.node == owner && slot.releasedBy != failure_.call && isAtFault(slot)) {
                return blameSlot(slot);
            }
        }
    }

    std::string_view failingCode() const {
        const Sources& sources = trace_.sources();
        if (!failure_.stack) {
            return {};
        }
        const Frame& frame = sources.frame(sources.userFrame(failure_.stack));
        return sources.file(frame.file).excerpt(frame.span);
    }

    /// Python's nodes cannot be watched, so the slot is known only by the names in the code that read it.
    void findSlotReadFromPython() {
        const std::string_view code = failingCode();
        std::vector<const SlotRecord*> candidates;
        for (const SlotRecord& slot : trace_.slots) {
            if (runtime_.node(slot.node) == nullptr || !isAtFault(slot)) {
                continue;
            }
            const std::string name = slot.name.str().substr(0, slot.name.str().find('['));
            if (mentions(code, name == "saved_tensors" ? name : "_saved_" + name)) {
                candidates.push_back(&slot);
            }
        }
        if (candidates.empty()) {
            return;
        }
        failure_.detail = FaultDetail::ReadFromPython;
        const auto isUnnamed = [&](const SlotRecord* slot) {
            const TensorId result = trace_.nodes[slot->node].tensor;
            return !result || !mentions(code, trace_.tensors[result].name.str());
        };
        if (!std::ranges::all_of(candidates, isUnnamed)) {
            std::erase_if(candidates, isUnnamed);
        }
        const SlotRecord& newest = *candidates.back();
        const auto hasSameCause = [&](const SlotRecord* slot) {
            return newest.released ? slot->releasedBy == newest.releasedBy : slot->counter == newest.counter;
        };
        if (std::ranges::all_of(candidates, hasSameCause)) {
            failure_.node = newest.node;
            blameSlot(newest);
        }
    }

    void findUnusedInput() {
        const std::size_t position = site_.inputs.size() == 1 ? 0 : reading_.position.value_or(SIZE_MAX);
        if (position < site_.inputs.size()) {
            failure_.tensor = site_.inputs[position].id();
        }
    }

    void findView() {
        const bool isDetached = reading_.detail == FaultDetail::ViewDetached;
        const Tensor view = firstThat([&](const Tensor& tensor) {
            return tensor.isView() && (isDetached || tensor.variable()->viewOrigin != ViewOrigin::Default);
        });
        const StackId earlierWrite = view && !isDetached ? firstWriteSinceGradFn(*view.variable()) : StackId();
        failure_.tensor = view.id();
        failure_.blame = earlierWrite ? earlierWrite : failure_.stack;
    }

    void findOverlap() {
        if (site_.tensors.empty()) {
            return;
        }
        const Tensor& target = site_.tensors.front();
        failure_.tensor = target.id();
        failure_.blame = failure_.stack;
        if (!target.layout().hasInternalOverlap()) {
            const auto overlaps = [&](const Tensor& other) {
                return other != target && other.sharesStorageWith(target);
            };
            failure_.other = firstThat(overlaps).id();
        }
    }

    void findMissingDerivative() {
        if (reading_.detail == FaultDetail::OutArgument) {
            return pick([](const Tensor& tensor) { return tensor.requiresGrad(); });
        }
        if (reading_.detail == FaultDetail::ConstantArgument) {
            return findNamedArgument();
        }
        if (!failure_.node) {
            failure_.node = nodeOfFirstDerivative();
        }
        failure_.blame = failure_.node ? trace_.nodes[failure_.node].stack : StackId();
    }

    void findNamedArgument() {
        const OpDef* op = failure_.op ? runtime_.registry.find(trace_.ops[failure_.op].name.str()) : nullptr;
        if (op == nullptr) {
            return;
        }
        const std::span<const Argument> arguments = trace_.argumentsOf(failure_.op);
        for (std::size_t i = 0; i < std::min(arguments.size(), op->schema.parameters.size()); ++i) {
            if (op->schema.parameters[i].name == reading_.name && arguments[i].isTensor()) {
                failure_.tensor = arguments[i].tensor();
            }
        }
    }

    /// The recorder does not see the nodes that a derivative makes, and the engine's may be others. Any node that
    /// was made by the derivative of the op in the error stands for the one that failed.
    NodeId nodeOfFirstDerivative() const {
        const std::string_view stem = stemOf(reading_.name);
        for (const NodeRecord& node : trace_.nodes | std::views::reverse) {
            const RunId run = node.op ? trace_.ops[node.op].run : RunId();
            const OpId forward = run ? trace_.nodes[trace_.runs[run].node].op : OpId();
            if (!forward) {
                continue;
            }
            const std::string& name = trace_.ops[forward].name.str();
            if (reading_.detail == FaultDetail::CompiledOnce ? name == "CompiledFunction" : stemOf(name) == stem) {
                return trace_.nodes.idOf(node);
            }
        }
        return {};
    }

    bool isOnFailingLine(StackId stack) const {
        const Sources& sources = trace_.sources();
        if (!stack || !failure_.stack) {
            return false;
        }
        const Frame& read = sources.frame(sources.userFrame(stack));
        const Frame& failed = sources.frame(sources.userFrame(failure_.stack));
        return read.file == failed.file && read.span.line >= failed.span.line &&
               read.span.line <= std::max(failed.span.line, failed.span.endLine);
    }

    void findMissingGrad() {
        const EventId since =
            trace_.ops.size() > kMostOpsSinceRead ? (trace_.ops.end() - kMostOpsSinceRead - 1)->start : EventId(0);
        for (auto action = trace_.actions.rbegin(); action != trace_.actions.rend() && action->event > since;
             ++action) {
            const std::span<const TensorId> tensors = trace_.tensorsOf(trace_.actions.idOf(*action));
            if (action->opcode != Opcode::GetGrad || (tensors.size() > 1 && tensors[1])) {
                continue;
            }
            const bool isLeaf = !trace_.tensors[tensors[0]].gradFn;
            const bool isNeverFilled = !isLeaf && runtime_.retaining(tensors[0]) == nullptr;
            if (isNeverFilled) {
                failure_.kind = FaultKind::NonLeafUse;
                failure_.detail = FaultDetail::GradUsed;
            }
            if (isNeverFilled || isOnFailingLine(action->stack)) {
                failure_.tensor = tensors[0];
                return;
            }
        }
    }

    /// Whether the op reads floating-point tensors of two types. The failure's `tensor` is one that requires grad.
    bool takeMixedOperands(OpId op) {
        std::vector<TensorId> floating;
        for (const Argument& argument : op ? trace_.argumentsOf(op) : std::span<const Argument>()) {
            argument.forEachTensor([&](TensorId tensor) {
                if (isDifferentiable(trace_.layoutOf(tensor).dtype)) {
                    floating.push_back(tensor);
                }
            });
        }
        std::ranges::stable_partition(floating, [&](TensorId tensor) { return trace_.tensors[tensor].requiresGrad; });
        const auto other = std::ranges::find_if(floating, [&](TensorId tensor) {
            return trace_.layoutOf(tensor).dtype != trace_.layoutOf(floating.front()).dtype;
        });
        if (other == floating.end()) {
            return false;
        }
        failure_.tensor = floating.front();
        failure_.other = *other;
        failure_.blame = trace_.ops[op].stack;
        return true;
    }

    void findMixedTypes() {
        if (!failure_.node || !reading_.speaksOfTypes) {
            return;
        }
        // In a custom backward or a hook it is the user's own op that mixes them.
        const bool isUsersOp = failure_.op && trace_.ops[failure_.op].phase == Phase::Program;
        if (takeMixedOperands(isUsersOp ? failure_.op : trace_.nodes[failure_.node].op)) {
            failure_.kind = FaultKind::DtypeMismatch;
            failure_.detail = FaultDetail::MixedTypes;
        }
    }

    Runtime& runtime_;
    const Trace& trace_;
    Failure& failure_;
    const ErrorReading& reading_;
    const ErrorSite& site_;
};

} // namespace

void findCause(Runtime& runtime, Failure& failure, const ErrorReading& reading, const ErrorSite& site) {
    failure.kind = reading.kind;
    if (!reading.isRecognised() && (failure.node || failure.call)) {
        failure.kind = FaultKind::BackwardRaised;
    }
    failure.detail = reading.detail;
    failure.tensor = failure.other = {};
    failure.slot = {};
    failure.blame = {};
    CauseFinder(runtime, failure, reading, site).find();
}

void raiseExplained(Runtime& runtime, Symbol exception, const std::string& message) {
    try {
        runtime.raise(exception, message);
    } catch (const ModelError& error) {
        const ErrorReading reading = readError(exception, message);
        if (reading.detail == FaultDetail::NoneOperand || reading.detail == FaultDetail::OutOfMemory) {
            findCause(runtime, runtime.trace().failures[error.failure], reading, {});
        }
        throw;
    }
}

} // namespace retrograde
