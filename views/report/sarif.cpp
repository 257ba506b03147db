#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/wording.h"
#include "views/report/writers.h"

#include <QCryptographicHash>
#include <QHash>
#include <QUrl>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace retrograde::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

constexpr const char* kGapId = "not-examined";

/// SARIF counts columns from 1, in UTF-16 code units.
qsizetype columnOf(std::string_view line, int bytes) {
    return QString::fromStdString(std::string(line.substr(0, static_cast<std::size_t>(bytes)))).size() + 1;
}

Json ruleOf(const KindInfo& kind) {
    std::string title = capitalized(std::string(kind.id));
    std::replace(title.begin(), title.end(), '-', ' ');
    return {{"id", kind.id},
            {"shortDescription", {{"text", title}}},
            {"fullDescription", {{"text", kind.description}}},
            {"help", {{"text", kind.help}, {"markdown", kind.help}}},
            {"defaultConfiguration", {{"level", severityName(kind.severity)}}}};
}

class Log {
public:
    Log(const Trace& trace, const Options& options) : trace_(trace), quoter_(trace, options.redact) {}

    Json of(const std::vector<Finding>& findings) {
        Json results = Json::array();
        for (const Finding& finding : findings) {
            results.push_back(resultOf(finding));
        }
        Json rules = Json::array();
        for (const KindInfo& kind : findingKinds()) {
            rules.push_back(ruleOf(kind));
        }
        Json versions = Json::object();
        for (const auto& [name, version] : trace_.versions) {
            versions[name] = quoter_.verbatim(version).toStdString();
        }
        const Json gap{{"id", kGapId}, {"shortDescription", {{"text", "Part of the run was not examined"}}}};
        const Json driver{{"name", "Retrograde"},
                          {"semanticVersion", RETROGRADE_VERSION},
                          {"rules", rules},
                          {"notifications", Json::array({gap})}};
        const Json run{{"tool", {{"driver", driver}}},
                       {"invocations", Json::array({invocation()})},
                       {"columnKind", "utf16CodeUnits"},
                       {"results", results},
                       {"properties", {{"versions", versions}}}};
        return {{"$schema", kSchema}, {"version", "2.1.0"}, {"runs", Json::array({run})}};
    }

private:
    /// In a SARIF message, braces hold placeholders and "[text](target)" is a link.
    Json message(const Message& sentences) const {
        QString text = quoter_.sentences(sentences);
        text.replace(u'{', QStringLiteral("{{")).replace(u'}', QStringLiteral("}}"));
        if (text.contains(u"](")) {
            text.replace(u'[', QStringLiteral("\\[")).replace(u']', QStringLiteral("\\]"));
        }
        return {{"text", text.toStdString()}};
    }

    Json artifact(const std::string& path) const {
        const QString shown = quoter_.path(path);
        const std::string encoded = QUrl::toPercentEncoding(shown, "/").toStdString();
        return {{"uri", shown.startsWith(u'/') ? "file://" + encoded : encoded}};
    }

    Json region(const Location& place) const {
        const SourceFile& file = trace_.sources().file(place.file);
        const Span& span = place.span;
        Json result{{"startLine", span.line}};
        if (file.line(span.line).empty()) {
            return result;
        }
        if (span.column >= 0 && span.endColumn >= 0 && span.endLine >= span.line) {
            result["startColumn"] = columnOf(file.line(span.line), span.column);
            result["endLine"] = span.endLine;
            result["endColumn"] = columnOf(file.line(span.endLine), span.endColumn);
        }
        result["snippet"] = {{"text", quoter_.verbatim(file.excerpt(span)).toStdString()}};
        return result;
    }

    /// Where there is no source line, the file that was run.
    Json location(const Location& place) const {
        Json physical{{"artifactLocation", artifact(place ? place.path : trace_.path)}};
        if (place && place.span.line > 0) {
            physical["region"] = region(place);
        }
        return {{"physicalLocation", physical}};
    }

    /// A step in an installed package is nested under the user's line that calls it.
    Json codeFlow(const Finding& finding) const {
        Json steps = Json::array();
        const auto add = [&](const Location& place, const Message& label, bool isEssential, int depth) {
            Json shown = location(place);
            shown["message"] = message(label);
            steps.push_back({{"location", shown},
                             {"executionOrder", steps.size()},
                             {"nestingLevel", depth},
                             {"importance", isEssential ? "essential" : "important"}});
        };
        Location caller;
        for (const StoryStep& step : finding.story) {
            const Location own = locate(trace_, step.stack);
            const Location inner = locateInner(trace_, step.stack);
            if (inner && !own.onSameLineAs(caller)) {
                add(own, "calls into " + Message::path(inner.path), false, 0);
            }
            caller = inner ? own : Location();
            add(inner ? inner : own, step.label, step.role != Role::Context, inner ? 1 : 0);
        }
        return {{"threadFlows", Json::array({{{"locations", steps}}})}};
    }

    /// One replacement of whole lines: those between what the two texts start and end with alike.
    /// None if a path would have to be taken out of them, which would damage the file.
    std::optional<Json> changeOf(const FileChange& change) const {
        const std::string_view before = change.before;
        const std::string_view after = change.after;
        const auto lineStart = [&](std::size_t at) { return at == 0 || before[at - 1] == '\n'; };
        std::size_t head =
            std::mismatch(before.begin(), before.end(), after.begin(), after.end()).first - before.begin();
        while (!lineStart(head)) {
            --head;
        }
        std::size_t tail =
            std::mismatch(before.rbegin(), before.rend() - head, after.rbegin(), after.rend() - head).first -
            before.rbegin();
        while (tail > 0 && !lineStart(before.size() - tail)) {
            --tail;
        }
        const std::string_view inserted = after.substr(head, after.size() - head - tail);
        if (quoter_.scrubbedCode(inserted) != inserted) {
            return std::nullopt;
        }
        const std::string_view upToEnd = before.substr(0, before.size() - tail);
        const std::string_view lastLine = upToEnd.substr(upToEnd.rfind('\n') + 1);
        const Json deleted{{"startLine", std::count(before.begin(), before.begin() + head, '\n') + 1},
                           {"startColumn", 1},
                           {"endLine", std::count(upToEnd.begin(), upToEnd.end(), '\n') + 1},
                           {"endColumn", columnOf(lastLine, static_cast<int>(lastLine.size()))}};
        const Json replacement{{"deletedRegion", deleted}, {"insertedContent", {{"text", inserted}}}};
        return Json{{"artifactLocation", artifact(change.path)}, {"replacements", Json::array({replacement})}};
    }

    /// None for advice, and for a patch that was tried and did not work.
    std::optional<Json> fixOf(const Fix& fix) const {
        const bool hasFailed = fix.tried != Tried::Not && !fix.worked;
        if (fix.changes.empty() || hasFailed) {
            return std::nullopt;
        }
        Json changes = Json::array();
        for (const FileChange& change : fix.changes) {
            std::optional<Json> made = changeOf(change);
            if (!made) {
                return std::nullopt;
            }
            changes.push_back(std::move(*made));
        }
        return Json{{"description", message(fix.summary.sentence() + " " + standingOf(fix))},
                    {"artifactChanges", changes}};
    }

    /// A gap is no result, but a log without results must not pass for a clean bill.
    Json invocation() const {
        const Coverage coverage = coverageOf(trace_);
        Json notifications = Json::array();
        for (const Coverage::Gap& gap : coverage.gaps) {
            Json notification{
                {"descriptor", {{"id", kGapId}}}, {"level", "warning"}, {"message", message(gap.sentence)}};
            if (gap.stack) {
                notification["locations"] = Json::array({location(locate(trace_, gap.stack))});
            }
            notifications.push_back(std::move(notification));
        }
        return {{"executionSuccessful", true},
                {"toolExecutionNotifications", notifications},
                {"properties", {{"coverageComplete", coverage.complete()}}}};
    }

    /// Code scanning follows a result from commit to commit by this, so it holds the line's text and not its number.
    std::string fingerprintOf(const Finding& finding, const Location& place) {
        QString identity = QString::fromStdString(std::string(kindId(finding.kind))) + u'\n' +
                           quoter_.path(place ? place.path : trace_.path);
        if (place) {
            identity += u'\n' + quoter_.verbatim(trace_.sources().file(place.file).line(place.span.line)).simplified();
        }
        const QByteArray hash =
            QCryptographicHash::hash(identity.toUtf8(), QCryptographicHash::Sha256).toHex().left(16);
        return hash.toStdString() + ":" + std::to_string(++occurrences_[hash]);
    }

    Json resultOf(const Finding& finding) {
        const StackId blamed = finding.causedAt ? finding.causedAt : finding.raisedAt;
        Json result{
            {"ruleId", kindId(finding.kind)},
            {"ruleIndex", static_cast<int>(finding.kind)},
            {"level", severityName(finding.severity)},
            {"message", message(finding.message)},
            {"locations", Json::array({location(locate(trace_, blamed))})},
            {"partialFingerprints", {{"primaryLocationLineHash", fingerprintOf(finding, locate(trace_, blamed))}}}};
        if (const Location inner = locateInner(trace_, blamed)) {
            Json related = location(inner);
            related["message"] = message("the line in the installed package");
            result["relatedLocations"] = Json::array({related});
        }
        if (!finding.story.empty()) {
            result["codeFlows"] = Json::array({codeFlow(finding)});
        }
        for (const Fix& fix : finding.fixes) {
            if (std::optional<Json> change = fixOf(fix)) {
                result["fixes"].push_back(std::move(*change));
            }
            result["properties"]["fixes"].push_back(quoter_.sentences(fix.summary).toStdString());
        }
        if (finding.iteration) {
            result["properties"]["iteration"] = *finding.iteration;
        }
        if (finding.node) {
            result["properties"]["node"] = trace_.nodes[finding.node].name.str();
        }
        return result;
    }

    const Trace& trace_;
    Quoter quoter_;
    QHash<QByteArray, int> occurrences_;
};

} // namespace

std::string sarifOf(const Trace& trace, const std::vector<Finding>& findings, const Options& options) {
    return jsonText(Log(trace, options).of(findings));
}

} // namespace retrograde::report
