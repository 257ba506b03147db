#include "core/load/script/runtime/budget.h"

#include "core/load/script/syntax/rejection.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace retrograde::script {
namespace {

constexpr uint64_t kStepsPerPoll = 4096;

thread_local Budget* current = nullptr;

} // namespace

Budget::Budget(uint64_t maxSteps, uint64_t maxBytes, std::function<void()> poll)
    : maxSteps_(maxSteps), maxBytes_(maxBytes), poll_(std::move(poll)), outer_(std::exchange(current, this)) {}

Budget::~Budget() {
    current = outer_;
}

void Budget::spend(uint64_t steps) {
    Budget* budget = current;
    if (budget == nullptr) {
        return;
    }
    budget->steps_ += steps;
    if (budget->steps_ < budget->nextCheck_) {
        return;
    }
    if (budget->steps_ > budget->maxSteps_) {
        throw Rejection(Limit::Steps, {},
                        fmt::format("the script ran past the limit of {} steps; if this loop does end, raise the limit "
                                    "with --max-steps",
                                    budget->maxSteps_));
    }
    budget->nextCheck_ = budget->steps_ + std::min(kStepsPerPoll, budget->maxSteps_ - budget->steps_ + 1);
    budget->poll_();
}

void Budget::ensureRoom(uint64_t count, uint64_t bytesEach) {
    const Budget* budget = current;
    if (budget == nullptr) {
        return;
    }
    const auto used = static_cast<uint64_t>(std::max<int64_t>(budget->bytes_, 0));
    uint64_t wanted = 0;
    if (__builtin_mul_overflow(count, bytesEach, &wanted) ||
        wanted > budget->maxBytes_ - std::min(used, budget->maxBytes_)) {
        throw Rejection(Limit::ScriptBytes, {},
                        fmt::format("the script's strings, lists and other Python values would pass the limit of {} "
                                    "bytes; raise it with --max-script-bytes",
                                    budget->maxBytes_));
    }
}

void Budget::allocate(size_t bytes) {
    if (current != nullptr) {
        ensureRoom(bytes);
        spend(bytes / (kBytesPerStep * 4));
        current->bytes_ += static_cast<int64_t>(bytes);
    }
}

void Budget::release(size_t bytes) noexcept {
    if (current != nullptr) {
        current->bytes_ -= static_cast<int64_t>(bytes);
    }
}

} // namespace retrograde::script
