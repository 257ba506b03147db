#pragma once

#include "core/autograd/options.h"

#include <thread>

namespace retrograde::cli {

/// While it lives, tells on standard error of work that takes more than a moment. On a terminal the line counts the
/// ops, and is wiped at the end; elsewhere it is printed once.
class ProgressNote {
public:
    explicit ProgressNote(std::string activity);

    /// For the work to count in.
    const std::shared_ptr<Progress>& progress() const { return progress_; }

private:
    void report(const std::stop_token& stop) const;

    std::string activity_;
    std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
    std::jthread thread_;
};

} // namespace retrograde::cli
