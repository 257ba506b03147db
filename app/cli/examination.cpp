#include "app/cli/examination.h"

#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/fixes/fixes.h"
#include "core/load/load.h"

#include <algorithm>

namespace retrograde::cli {

Option gradcheckOption() {
    return {"--gradcheck", "", "Also compare each custom backward with finite differences of its forward"};
}

Examination examine(const std::string& path, const Invocation& invocation) {
    const RunOptions options = runOptionsFrom(invocation);
    Examination examination{runFile(path, options), {}};
    const AnalysisOptions analysis{.engine = options, .gradcheck = invocation.has("--gradcheck")};
    examination.findings = diagnose(*examination.trace, analysis);
    proposeFixes(*examination.trace, examination.findings, analysis);
    return examination;
}

TerminalStyle styleFor(std::FILE* stream) {
    const int columns = terminalWidth(stream);
    return {wantsColour(stream), columns > 0 ? std::clamp(columns, 60, 120) : TerminalStyle().width};
}

} // namespace retrograde::cli
