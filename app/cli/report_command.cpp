#include "app/cli/commands.h"
#include "app/cli/examination.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/findings/wording.h"
#include "views/report/export.h"

#include <QGuiApplication>

#include <clocale>

namespace retrograde::cli {
namespace {

/// Qt complains as it starts outside a desktop session, which is where reports are often made.
void printUnlessAboutSession(QtMsgType /*type*/, const QMessageLogContext& /*context*/, const QString& message) {
    if (!message.startsWith(u"QStandardPaths")) {
        write(stderr, message.toStdString() + "\n");
    }
}

/// Qt measures and paints text only with an application, and this one never reaches for a display.
class HeadlessApplication {
public:
    HeadlessApplication() {
        qputenv("QT_QPA_PLATFORM", "offscreen");
        qunsetenv("QT_QPA_PLATFORMTHEME");
        const QtMessageHandler usual = qInstallMessageHandler(printUnlessAboutSession);
        application_.emplace(count_, arguments_);
        qInstallMessageHandler(usual);
        // Qt adopts the user's locale, and a report is the same in all.
        std::setlocale(LC_NUMERIC, "C");
    }

private:
    int count_ = 1;
    char name_[sizeof "retrograde"] = "retrograde";
    char* arguments_[2] = {name_, nullptr};
    std::optional<QGuiApplication> application_;
};

int writeReports(const Invocation& invocation) {
    // Arguments are checked before the run, which may be long.
    const std::vector<std::string> outputs = invocation.all("--output");
    for (const std::string& output : outputs) {
        report::outputFor(output, invocation.text("FILE"));
    }
    const std::optional<std::int64_t> pictured = invocation.integer("--finding", 1);

    const auto [trace, findings] = examine(invocation.text("FILE"), invocation);
    if (pictured > std::ssize(findings)) {
        throw UsageError("--finding is " + std::to_string(*pictured) + ", and the run has " +
                         counted(findings.size(), "finding"));
    }
    const report::Options options{.redact = invocation.has("--redact"),
                                  .partition = invocation.has("--partition"),
                                  .pictured = static_cast<std::size_t>(pictured.value_or(1) - 1),
                                  .run = runOptionsFrom(invocation)};
    const HeadlessApplication application;
    for (const std::string& output : outputs) {
        report::writeReport(trace, findings, output, options);
    }
    return kExitOk;
}

} // namespace

Command reportCommand() {
    return {
        .name = "report",
        .summary = "Write a report to send or to paste into an issue",
        .details = "The extension of OUT picks the format: html, md, json, sarif or pdf for the whole diagnosis, and "
                   "svg, png or dot for the graph. A failed write leaves an existing file as it was.",
        .positionals = {filePositional(), otherFilesPositional()},
        .options = {rankOption(),
                    {.name = "--output",
                     .value = "OUT",
                     .help = "The report to write; may be repeated",
                     .shortName = "-o",
                     .required = true,
                     .repeatable = true},
                    {"--redact", "", "Leave out tensor values and the folders of files"},
                    {"--partition", "", "Add what a min-cut partition saves and recomputes"},
                    {"--finding", "N", "The finding that svg, png and dot show (default 1)"},
                    gradcheckOption(),
                    ignoreOption()},
        .run = writeReports,
    };
}

} // namespace retrograde::cli
