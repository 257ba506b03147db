#include "packaging/manual/manual.h"

#include <cstdio>
#include <fstream>

int main(int argc, char** argv) {
    if (argc != 2) {
        std::fputs("Usage: retrograde-manual FOLDER\n", stderr);
        return 2;
    }
    using namespace retrograde::manual;
    for (const auto& [name, text] : {std::pair{"retrograde.1", manPage()},
                                     {"retrograde.bash", bashCompletion()},
                                     {"_retrograde", zshCompletion()},
                                     {"retrograde.fish", fishCompletion()}}) {
        const std::string path = std::string(argv[1]) + "/" + name;
        if (!(std::ofstream(path) << text << std::flush)) {
            std::perror(path.c_str());
            return 1;
        }
    }
    return 0;
}
