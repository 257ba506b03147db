#include "core/analysis/diagnosis/acceptance.h"

#include "core/analysis/findings/location.h"
#include "core/analysis/findings/source_text.h"

#include <absl/strings/str_split.h>

#include <algorithm>

namespace retrograde {
namespace {

bool accepts(std::string_view comment, FindingKind kind) {
    constexpr std::string_view kPrefix = "retrograde:";
    constexpr std::string_view kVerb = "ignore";
    const std::size_t start = comment.find(kPrefix);
    if (start == std::string_view::npos) {
        return false;
    }
    std::string_view rest = trimmed(comment.substr(start + kPrefix.size()));
    if (!rest.starts_with(kVerb)) {
        return false;
    }
    rest = trimmed(rest.substr(kVerb.size()));
    if (!rest.starts_with('[')) {
        return true;
    }
    const std::vector<std::string> kinds =
        absl::StrSplit(std::string(rest.substr(0, rest.find(']'))), absl::ByAnyChar("[, "));
    return std::ranges::count(kinds, kindId(kind)) > 0;
}

} // namespace

void acceptIfAsked(const Trace& trace, const std::vector<FindingKind>& ignored, Finding& finding) {
    if (finding.severity != Severity::Warning) {
        return;
    }
    const Location place = locate(trace, finding.causedAt);
    if (std::ranges::count(ignored, finding.kind) > 0) {
        finding.notes.emplace_back("It is accepted by `--ignore`.");
    } else if (place && accepts(commentOn(trace.sources().file(place.file), place.span.line), finding.kind)) {
        finding.notes.emplace_back("It is accepted by the comment on its line.");
    } else {
        return;
    }
    finding.severity = Severity::Note;
}

} // namespace retrograde
