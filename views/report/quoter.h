#pragma once

#include "core/analysis/findings/finding.h"
#include "views/report/project_paths.h"
#include "views/report/text.h"

namespace retrograde::report {

/// Whatever a report quotes from a run passes through here, so that one place decides what it leaves out.
class Quoter {
public:
    Quoter(const Trace& trace, bool redact);

    // For JSON, which can hold any character.
    Message scrubbed(const Message& message) const;
    /// Source code, patches and names.
    std::string scrubbedCode(std::string_view text) const;
    std::string scrubbedPath(std::string_view path) const;
    /// A fix's patch, which names its files as the report does.
    std::string scrubbedPatch(const Fix& fix) const;

    // The same, with control characters written out.
    /// Cut short if very long.
    Text prose(const Message& message) const;
    /// Whole, with the code in backticks.
    QString sentences(const Message& message) const;
    QString verbatim(std::string_view text) const;
    QString path(std::string_view path) const;

private:
    Message scrubbed(const Piece& piece) const;
    QString withoutFolders(QString text) const;
    QString withoutValues(QString text, bool isCode) const;

    const Sources& sources_;
    bool redact_;
    ProjectPaths paths_;
    /// The absolute folders of the run's files, longest first.
    QStringList folders_;
};

} // namespace retrograde::report
