// The JSON report is what `check --json` prints, and more. docs/report.schema.json describes it.

#include "core/analysis/diagnosis/json.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/summary.h"
#include "views/report/appendices.h"
#include "views/report/evidence.h"
#include "views/report/writers.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

namespace retrograde::report {
namespace {

using Json = nlohmann::ordered_json;

Json numberOf(std::optional<double> value) {
    if (!value) {
        return nullptr;
    }
    return std::isfinite(*value) ? Json(*value) : Json(std::isnan(*value) ? "nan" : "inf");
}

Json historyOf(const Trace& trace, const StorageHistory& history, const Quoter& quoter) {
    if (history.events.empty()) {
        return nullptr;
    }
    Json events = Json::array();
    for (const StorageEvent& event : history.events) {
        events.push_back({{"kind", event.kind},
                          {"version", event.version},
                          {"description", quoter.scrubbed(event.description).text()},
                          {"at", locationJson(trace, event.stack)},
                          {"values", event.values.empty() ? Json() : Json(event.values)},
                          {"left_out_before", event.skipped}});
    }
    return {{"tensor", tensorLabel(trace, history.tensor)}, {"events", events}};
}

Json stepsOf(const Trace& trace, const std::vector<ShownStep>& steps, const Quoter& quoter) {
    Json list = Json::array();
    for (const ShownStep& shown : steps) {
        const Step& step = trace.steps[shown.step];
        const NodeId node = step.kind == StepKind::Node ? trace.runs[RunId(step.subject)].node : NodeId();
        list.push_back({{"step", shown.step.index + 1},
                        {"node", node ? Json(trace.nodes[node].name.str()) : Json()},
                        {"description", quoter.scrubbed(describeStep(trace, shown.step)).text()},
                        {"at", locationJson(trace, step.stack)},
                        {"gradient_norm", numberOf(shown.gradientNorm)},
                        {"left_out_before", shown.skipped}});
    }
    return list;
}

Json graphOf(const graph::Scene& scene) {
    Json nodes = Json::array();
    for (const graph::Box& box : scene.boxes) {
        Json saves = Json::array();
        for (const QString& chip : box.chips) {
            saves.push_back(chip.toStdString());
        }
        nodes.push_back({{"name", box.title.toStdString()},
                         {"detail", box.detail.toStdString()},
                         {"state", stateName(box.look.state)},
                         {"saves", saves}});
    }
    Json edges = Json::array();
    for (const graph::Edge& edge : scene.edges) {
        constexpr const char* kKinds[] = {"gradient", "data", "saved", "view", "nested", "cause", "cut"};
        edges.push_back({{"from", edge.from}, {"to", edge.to}, {"kind", kKinds[static_cast<std::size_t>(edge.kind)]}});
    }
    return {{"nodes", nodes}, {"edges", edges}, {"focus", scene.focus >= 0 ? Json(scene.focus) : Json()}};
}

std::vector<Finding> scrubbed(std::vector<Finding> findings, const Quoter& quoter) {
    const auto scrub = [&](Message& message) { message = quoter.scrubbed(message); };
    for (Finding& finding : findings) {
        scrub(finding.message);
        std::for_each(finding.notes.begin(), finding.notes.end(), scrub);
        for (StoryStep& step : finding.story) {
            scrub(step.label);
        }
        for (Fix& fix : finding.fixes) {
            scrub(fix.summary);
            scrub(fix.caveat);
            if (fix.patch) {
                fix.patch = quoter.scrubbedPatch(fix);
            }
        }
    }
    return findings;
}

/// For the strings that never were a Message. Each is taken for quoted text unless it is known to be a path or code,
/// so a new field is safe by default.
void scrubUntyped(Json& root, const Quoter& quoter) {
    const std::set<std::string> typed{"findings/message", "story/label",        "findings/notes",    "fixes/summary",
                                      "fixes/caveat",     "events/description", "steps/description", "coverage/gaps"};
    struct Field {
        std::string owner;
        std::string key;
        Json* value;
    };
    std::vector<Field> waiting{{"", "", &root}};
    while (!waiting.empty()) {
        const auto [owner, key, value] = std::move(waiting.back());
        waiting.pop_back();
        if (value->is_structured()) {
            for (const auto& item : value->items()) {
                waiting.push_back(value->is_array() ? Field{owner, key, &item.value()}
                                                    : Field{key, item.key(), &item.value()});
            }
        }
        if (!value->is_string() || typed.contains(owner + "/" + key)) {
            continue;
        }
        const auto text = value->get<std::string>();
        if (key == "file") {
            *value = quoter.scrubbedPath(text);
        } else if (key == "patch" || key == "repro" || owner == "versions") {
            *value = quoter.scrubbedCode(text);
        } else {
            *value = quoter.scrubbed(Message::quoted(text)).text();
        }
    }
}

} // namespace

std::string jsonOf(const TracePtr& trace, const std::vector<Finding>& findings, const Options& options,
                   const Room& room) {
    const Quoter quoter(*trace, options.redact);
    const bool withValues = !options.redact;
    const Coverage coverage = coverageOf(*trace);
    Json report = findingsJson(*trace, scrubbed(findings, quoter));
    for (std::size_t index = 0; index < coverage.gaps.size(); ++index) {
        report["coverage"]["gaps"][index] = quoter.scrubbed(coverage.gaps[index].sentence).text();
    }
    for (std::size_t index = 0; index < std::min(findings.size(), room.detailed); ++index) {
        const Finding& finding = findings[index];
        Json& entry = report["findings"][index];
        entry["version_history"] =
            historyOf(*trace, storageHistory(*trace, finding, room.storageEvents, withValues), quoter);
        entry["steps"] = stepsOf(*trace, backwardSteps(*trace, &finding, room.steps, withValues), quoter);
        entry["graph"] = graphOf(neighbourhoodOf(*trace, &finding, quoter, room.boxes).scene);
    }
    report["file"] = trace->path;
    report["summary"] = summarize(findings, coverage);
    report["redacted"] = options.redact;
    for (const auto& [name, version] : versionsOf(*trace)) {
        report["versions"][name] = version;
    }
    const std::optional<std::string> repro = reproOf(*trace, findings, options);
    report["repro"] = repro ? Json(*repro) : Json();
    if (options.partition) {
        const TriedPartition tried = partitionOf(trace, options);
        report["partition"] = tried.cut ? partition::summaryJson(*tried.cut, tried.gradientsMatch) : Json();
        if (!tried.objection.empty()) {
            report["remarks"].push_back(quoter.scrubbed(tried.objection).text());
        }
    }
    scrubUntyped(report, quoter);
    return jsonText(report);
}

} // namespace retrograde::report
