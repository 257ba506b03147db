#include "core/autograd/checkpoint.h"

#include "core/autograd/saved.h"
#include "core/program/operands.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

/// Leaves a recomputation once it has saved all that is needed.
struct StopRecomputing {};

class CheckpointFrame final : public SaveInterceptor, public std::enable_shared_from_this<CheckpointFrame> {
public:
    CheckpointFrame(Runtime& runtime, Region recompute, const Tensors& arguments, bool preserveRngState)
        : runtime_(runtime), recompute_(std::move(recompute)), callback_(runtime.newCallback()),
          stack_(runtime.context.stack) {
        if (preserveRngState) {
            generator_ = std::make_unique<Generator>(runtime.generator);
        }
        for (const Tensor& argument : arguments) {
            inputs_.emplace_back(argument, nullptr, Symbol(fmt::format("checkpoint input {}", inputs_.size())), false);
        }
    }

    std::shared_ptr<Placeholder> intercept(const Tensor& tensor, SlotId slot) override {
        if (recomputing_) {
            receive(tensor);
            return nullptr;
        }
        auto holder = std::make_shared<Holder>(shared_from_this(), saves_.size());
        saves_.push_back({holder, &tensor.layout(), tensor.id(), slot});
        return holder;
    }

private:
    struct Holder final : Placeholder {
        Holder(std::shared_ptr<CheckpointFrame> owner, std::size_t position)
            : frame(std::move(owner)), index(position) {}
        Tensor recompute() override { return frame->take(*this); }

        std::shared_ptr<CheckpointFrame> frame;
        std::size_t index;
        /// By backward call: each recomputes for itself, and uses a tensor once.
        std::unordered_map<CallId, Tensor> recomputed;
    };

    struct Save {
        std::weak_ptr<Holder> holder;
        const Layout* layout;
        TensorId tensor;
        SlotId slot;
    };

    Tensor take(Holder& holder) {
        const CallId call = runtime_.context.call;
        if (!holder.recomputed.contains(call)) {
            run();
        }
        Tensor tensor = std::exchange(holder.recomputed[call], {});
        if (!tensor) {
            runtime_.fail({.kind = FaultKind::CheckpointMismatch,
                           .message = "a checkpointed tensor is unpacked a second time in one backward call",
                           .slot = saves_[holder.index].slot,
                           .blame = runtime_.context.stack});
        }
        return tensor;
    }

    void run() {
        Tensors arguments;
        for (const SavedSlot& input : inputs_) {
            arguments.push_back(input.unpack(runtime_));
        }
        const Scoped random(runtime_.generator, generator_ ? *generator_ : runtime_.generator);
        const Scoped mode(recomputing_, true);
        call_ = runtime_.context.call;
        received_ = 0;
        mismatch_.reset();
        try {
            runtime_.callUser(callback_, arguments, [&] {
                Context& context = runtime_.context;
                context.gradMode = true;
                context.recomputing = true;
                context.interceptor = this;
                return recompute_(arguments);
            });
        } catch (const StopRecomputing&) { // NOLINT(bugprone-empty-catch): the normal way out.
        }
        if (received_ < saves_.size() && !mismatch_) {
            mismatch_ = {.message = fmt::format("the region saved {} tensors in forward, but {} when it was recomputed",
                                                saves_.size(), received_),
                         .tensor = saves_[received_].tensor,
                         .slot = saves_[received_].slot,
                         .blame = stack_};
        }
        if (mismatch_) {
            mismatch_->kind = FaultKind::CheckpointMismatch;
            mismatch_->exception = Symbol("CheckpointError");
            runtime_.fail(*mismatch_);
        }
    }

    void receive(const Tensor& tensor) {
        if (received_ < saves_.size()) {
            const Save& save = saves_[received_++];
            if (const auto holder = save.holder.lock()) {
                holder->recomputed[call_] = runtime_.makeAlias(tensor, Origin::Detach);
                compare(save, tensor);
            }
        }
        if (received_ == saves_.size()) {
            throw StopRecomputing();
        }
    }

    void compare(const Save& save, const Tensor& tensor) {
        if (!mismatch_ && (tensor.sizes() != save.layout->sizes || tensor.dtype() != save.layout->dtype)) {
            mismatch_ = {.message = fmt::format("a {} tensor of shape {} was saved in forward, but a {} one of shape "
                                                "{} when the region was recomputed",
                                                dtypeName(save.layout->dtype), shapeText(save.layout->sizes),
                                                dtypeName(tensor.dtype()), shapeText(tensor.sizes())),
                         .tensor = save.tensor,
                         .other = tensor.id(),
                         .slot = save.slot,
                         .blame = runtime_.context.stack};
        }
    }

    Runtime& runtime_;
    Region recompute_;
    CallbackId callback_;
    StackId stack_;
    std::unique_ptr<Generator> generator_;
    std::vector<SavedSlot> inputs_;
    std::vector<Save> saves_;

    // Of the recomputation under way.
    bool recomputing_ = false;
    CallId call_;
    std::size_t received_ = 0;
    std::optional<Failure> mismatch_;
};

} // namespace

Tensors runCheckpoint(Runtime& runtime, const Region& region, Region recompute, const Tensors& arguments,
                      bool preserveRngState) {
    Tensors outputs;
    const operands::TensorList<Tensor> inputs{{arguments.begin(), arguments.end()}};
    runtime.action(Opcode::Checkpoint, {}, packOperands<Values>(inputs), [&] {
        std::shared_ptr<CheckpointFrame> frame;
        if (runtime.recordsGraph()) {
            frame = std::make_shared<CheckpointFrame>(runtime, std::move(recompute), arguments, preserveRngState);
        }
        outputs = runtime
                      .callUser({}, {},
                                [&] {
                                    runtime.context.interceptor = frame.get();
                                    return region(arguments);
                                })
                      .tensors;
        return Tensors(); // The region's own instructions have given its results their registers.
    });
    return outputs;
}

} // namespace retrograde
