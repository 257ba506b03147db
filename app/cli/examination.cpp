#include "app/cli/examination.h"

#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/fixes/fixes.h"
#include "core/load/load.h"

#include <algorithm>

namespace retrograde::cli {
namespace {

FindingKind warningNamed(const std::string& id) {
    std::string known;
    for (const KindInfo& kind : findingKinds()) {
        if (kind.severity != Severity::Warning) {
            continue;
        }
        if (kind.id == id) {
            return kind.kind;
        }
        known += known.empty() ? "" : ", ";
        known += kind.id;
    }
    throw UsageError("--ignore takes a kind of warning, not '" + id + "'. The kinds are " + known);
}

} // namespace

Option gradcheckOption() {
    return {"--gradcheck", "", "Also compare each custom backward with finite differences of its forward"};
}

Option ignoreOption() {
    return {.name = "--ignore",
            .value = "KIND",
            .help = "Make warnings of this kind notes; may be repeated",
            .repeatable = true};
}

AnalysisOptions analysisOptionsFrom(const Invocation& invocation) {
    AnalysisOptions options{.engine = runOptionsFrom(invocation), .gradcheck = invocation.has("--gradcheck")};
    for (const std::string& id : invocation.all("--ignore")) {
        options.ignored.push_back(warningNamed(id));
    }
    return options;
}

Examination examine(const std::string& path, const Invocation& invocation, const std::shared_ptr<Progress>& progress,
                    const std::vector<std::string>& otherFiles) {
    RunOptions run = runOptionsFrom(invocation);
    run.otherFiles.insert(run.otherFiles.end(), otherFiles.begin(), otherFiles.end());
    AnalysisOptions analysis = analysisOptionsFrom(invocation);
    run.progress = progress;
    analysis.engine.progress = progress;
    Examination examination{runFile(path, run), {}};
    examination.findings = diagnose(*examination.trace, analysis);
    proposeFixes(*examination.trace, examination.findings, analysis);
    return examination;
}

TerminalStyle styleFor(std::FILE* stream) {
    const int columns = terminalWidth(stream);
    return {wantsColour(stream), columns > 0 ? std::clamp(columns, 60, 120) : TerminalStyle().width};
}

} // namespace retrograde::cli
