#pragma once

#include "core/analysis/findings/finding.h"
#include "core/load/formats/output_file.h"
#include "core/load/run_options.h"
#include "core/trace/trace.h"

#include <span>

namespace retrograde::report {

enum class Format : std::uint8_t { Html, Markdown, Json, Sarif, Pdf, Svg, Png, Dot };

struct FormatName {
    Format format;
    /// Without the dot.
    std::string_view extension;
    /// For a file dialog, such as "Web page".
    std::string_view title;
    FileType type;
};

std::span<const FormatName> formats();

/// The format that a file's extension picks, in either case.
std::optional<Format> formatOf(const std::string& path);
/// The file for a report of `input`. Throws InputError if the extension picks no format, or it may not be replaced.
OutputFile outputFor(const std::string& path, const std::string& input);

struct Options {
    /// Leave out tensor values and the folders of files.
    bool redact = false;
    /// Add the partition summary.
    bool partition = false;
    /// The finding, by position, whose neighbourhood SVG, PNG and DOT show. The other formats hold every finding.
    std::size_t pictured = 0;
    /// Those of the run. The repro and the partition replay it, under the same limits and cancel flag.
    RunOptions run;
};

/// The bytes of a report. Any thread may call it once a QGuiApplication exists. Throws Cancelled.
std::string render(const TracePtr& trace, const std::vector<Finding>& findings, Format format,
                   const Options& options = {});

/// Renders in the format that the extension picks and replaces the file in one step. Throws InputError as
/// outputFor() does or for a failed write, and an existing file is then as it was.
void writeReport(const TracePtr& trace, const std::vector<Finding>& findings, const std::string& path,
                 const Options& options = {});

} // namespace retrograde::report
