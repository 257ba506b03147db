#include "app/cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

namespace retrograde::cli {
namespace {

std::string_view environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

} // namespace

void write(std::FILE* stream, std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stream);
}

bool wantsColour(std::FILE* stream) {
    if (!environment("NO_COLOR").empty()) {
        return false;
    }
    const std::string_view force = environment("CLICOLOR_FORCE");
    return (!force.empty() && force != "0") || (isatty(fileno(stream)) != 0 && environment("TERM") != "dumb");
}

int terminalWidth(std::FILE* stream) {
    winsize size{};
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

} // namespace retrograde::cli
