#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/wording.h"
#include "views/report/writers.h"

#include <QUrl>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace retrograde::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// SARIF counts columns from 1, in UTF-16 code units.
qsizetype columnOf(std::string_view line, int bytes) {
    return QString::fromStdString(std::string(line.substr(0, static_cast<std::size_t>(bytes)))).size() + 1;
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
        for (const std::string& kind : kinds_) {
            std::string words = capitalized(kind);
            std::replace(words.begin(), words.end(), '-', ' ');
            rules.push_back({{"id", kind}, {"shortDescription", {{"text", words}}}});
        }
        Json versions = Json::object();
        for (const auto& [name, version] : trace_.versions) {
            versions[name] = quoter_.verbatim(version).toStdString();
        }
        const Json driver{{"name", "Retrograde"}, {"semanticVersion", RETROGRADE_VERSION}, {"rules", rules}};
        const Json run{{"tool", {{"driver", driver}}},
                       {"columnKind", "utf16CodeUnits"},
                       {"results", results},
                       {"properties", {{"versions", versions}}}};
        return {{"$schema", kSchema}, {"version", "2.1.0"}, {"runs", Json::array({run})}};
    }

private:
    /// In a SARIF message, braces hold placeholders and "[text](target)" is a link.
    Json message(const std::string& sentences) const {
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
    Json location(StackId stack) const {
        const Location place = locate(trace_, stack);
        Json physical{{"artifactLocation", artifact(place ? place.path : trace_.path)}};
        if (place && place.span.line > 0) {
            physical["region"] = region(place);
        }
        return {{"physicalLocation", physical}};
    }

    Json codeFlow(const Finding& finding) const {
        Json steps = Json::array();
        for (const StoryStep& step : finding.story) {
            Json place = location(step.stack);
            place["message"] = message(step.label);
            steps.push_back({{"location", place},
                             {"executionOrder", steps.size()},
                             {"importance", step.role == Role::Context ? "important" : "essential"}});
        }
        return {{"threadFlows", Json::array({{{"locations", steps}}})}};
    }

    /// One replacement of whole lines: those between what the two texts start and end with alike.
    Json fixOf(const Fix& fix) const {
        const std::string_view before = trace_.sources().file(FileId(0)).text();
        const std::string_view after = *fix.patchedSource;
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
        const std::string_view upToEnd = before.substr(0, before.size() - tail);
        const std::string_view lastLine = upToEnd.substr(upToEnd.rfind('\n') + 1);
        const Json deleted{{"startLine", std::count(before.begin(), before.begin() + head, '\n') + 1},
                           {"startColumn", 1},
                           {"endLine", std::count(upToEnd.begin(), upToEnd.end(), '\n') + 1},
                           {"endColumn", columnOf(lastLine, static_cast<int>(lastLine.size()))}};
        const Json replacement{{"deletedRegion", deleted},
                               {"insertedContent", {{"text", after.substr(head, after.size() - head - tail)}}}};
        const Json change{{"artifactLocation", artifact(trace_.path)}, {"replacements", Json::array({replacement})}};
        return {{"description", message(fix.summary)}, {"artifactChanges", Json::array({change})}};
    }

    /// A patch that had a path taken out of it would damage the file.
    bool canApply(const Fix& fix) const {
        const auto isAltered = [&](const std::string& text) {
            return quoter_.verbatim(text).size() != Quoter(trace_, false).verbatim(text).size();
        };
        return fix.patchedSource && fix.verified && !isAltered(*fix.patchedSource);
    }

    Json resultOf(const Finding& finding) {
        auto rule = std::find(kinds_.begin(), kinds_.end(), finding.kind);
        if (rule == kinds_.end()) {
            rule = kinds_.insert(rule, finding.kind);
        }
        Json result{{"ruleId", finding.kind},
                    {"ruleIndex", rule - kinds_.begin()},
                    {"level", severityName(finding.severity)},
                    {"message", message(finding.message)},
                    {"locations", Json::array({location(finding.causedAt ? finding.causedAt : finding.raisedAt)})}};
        if (!finding.story.empty()) {
            result["codeFlows"] = Json::array({codeFlow(finding)});
        }
        for (const Fix& fix : finding.fixes) {
            if (canApply(fix)) {
                result["fixes"].push_back(fixOf(fix));
            }
            result["properties"]["fixes"].push_back(quoter_.sentences(fix.summary).toStdString());
        }
        if (finding.node) {
            result["properties"]["node"] = trace_.nodes[finding.node].name.str();
        }
        return result;
    }

    const Trace& trace_;
    Quoter quoter_;
    std::vector<std::string> kinds_;
};

} // namespace

std::string sarifOf(const Trace& trace, const std::vector<Finding>& findings, const Options& options) {
    return jsonText(Log(trace, options).of(findings));
}

} // namespace retrograde::report
