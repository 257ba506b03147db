#include "app/cli/progress_note.h"

#include "app/cli/output.h"
#include "core/analysis/findings/wording.h"

#include <condition_variable>
#include <mutex>

namespace retrograde::cli {

ProgressNote::ProgressNote(std::string activity)
    : activity_(std::move(activity)), thread_([this](const std::stop_token& stop) { report(stop); }) {}

void ProgressNote::report(const std::stop_token& stop) const {
    using namespace std::chrono_literals;
    const auto outlasts = [&](std::chrono::milliseconds pause) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        return !std::condition_variable_any().wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });
    };
    if (!outlasts(2s)) {
        return;
    }
    const int columns = terminalWidth(stderr);
    if (columns == 0) {
        write(stderr, activity_ + "\n");
        return;
    }
    constexpr std::string_view kWipeLine = "\r\x1b[K";
    do {
        const std::int64_t done = progress_->opsDone;
        const std::string line = done > 0 ? activity_ + ": " + counted(done, "op") : activity_;
        // A line that wraps could not be wiped.
        write(stderr, std::string(kWipeLine) + line.substr(0, columns - 1));
    } while (outlasts(250ms));
    write(stderr, kWipeLine);
}

} // namespace retrograde::cli
