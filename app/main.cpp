#include "app/cli/command_line.h"

int main(int argc, char** argv) {
    return retrograde::cli::runCommandLine(argc, argv, nullptr);
}
