#pragma once

#include <cstdio>
#include <string_view>

namespace retrograde::cli {

void write(std::FILE* stream, std::string_view text);

/// Whether a stream is a terminal that wants colour. Honours NO_COLOR and CLICOLOR_FORCE.
bool wantsColour(std::FILE* stream);

/// The columns of a terminal, or 0 if the stream is not one.
int terminalWidth(std::FILE* stream);

} // namespace retrograde::cli
