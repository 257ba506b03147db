#pragma once

#include "core/load/formats/file_types.h"

#include <vector>

namespace retrograde {

class Trace;

/// A file that the user has asked for. Every command and dialog writes through this, so that a slip in a name
/// costs nothing: it replaces only a file of its own type, and never one that it was made from.
/// Each call throws an InputError that says why not, and the file is then as it was.
class OutputFile {
public:
    /// Refuses what it can at once, before a long run. Empty `inputs` are passed over.
    OutputFile(std::string path, FileType type, const std::vector<std::string>& inputs = {});

    const std::string& path() const { return path_; }
    /// In one step, through links, and keeping the mode. A device or a pipe is written to. Refuses the sources of
    /// the run that the bytes come from, even where they have moved since they were recorded.
    void write(const Trace& origin, std::string_view bytes) const;

private:
    void checkSources(const Trace& trace) const;
    void checkType() const;
    [[noreturn]] void refuse(const std::string& what) const;

    std::string path_;
    FileType type_;
};

} // namespace retrograde
