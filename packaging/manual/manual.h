#pragma once

#include <string>

namespace retrograde::manual {

/// In troff.
std::string manPage();

std::string bashCompletion();
std::string zshCompletion();
std::string fishCompletion();

} // namespace retrograde::manual
