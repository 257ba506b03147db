// retrograde-layout: runs Graphviz for the window, in a process that the window can kill.
// It reads pieces from standard input, each a word count and then the words of layout::encode,
// and answers each with one word per vertex.

#include "core/layout/dot/dot.h"

#include <unistd.h>

#include <cstdio>

namespace {

constexpr std::int32_t kMostWords = 1 << 22;
/// Ends a layout that is stuck after the window has gone.
constexpr unsigned kOrphanSeconds = 60;

bool readWords(std::int32_t* words, size_t count) {
    return std::fread(words, sizeof(std::int32_t), count, stdin) == count;
}

int fail(const char* reason) {
    std::fprintf(stderr, "retrograde-layout: %s\n", reason);
    return 2;
}

} // namespace

int main(int argc, char** /*argv*/) {
    using namespace retrograde::layout;
    if (argc > 1 || isatty(STDIN_FILENO) != 0) {
        return fail("this program is started by retrograde and takes no arguments");
    }
    for (std::int32_t count = 0; readWords(&count, 1);) {
        std::vector<std::int32_t> words(count > 0 && count <= kMostWords ? count : 0);
        const auto piece = readWords(words.data(), words.size()) ? decode(words) : std::nullopt;
        if (!piece) {
            return fail("malformed request");
        }
        alarm(kOrphanSeconds);
        const auto placement = placeWithDot(*piece);
        alarm(0);
        if (!placement) {
            return fail("Graphviz could not lay out the graph");
        }
        std::fwrite(placement->data(), sizeof(std::int32_t), placement->size(), stdout);
        std::fflush(stdout);
    }
    return 0;
}
