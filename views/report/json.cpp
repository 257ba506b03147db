// The JSON report is what `check --json` prints, and more. docs/report.schema.json describes it.

#include "core/analysis/diagnosis/json.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/summary.h"
#include "views/report/appendices.h"
#include "views/report/evidence.h"
#include "views/report/writers.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace retrograde::report {
namespace {

using Json = nlohmann::ordered_json;

Json locationOf(const Trace& trace, StackId stack) {
    const Location place = locate(trace, stack);
    return place ? Json{{"file", place.path}, {"line", place.span.line}} : Json();
}

Json numberOf(std::optional<double> value) {
    if (!value) {
        return nullptr;
    }
    return std::isfinite(*value) ? Json(*value) : Json(std::isnan(*value) ? "nan" : "inf");
}

Json historyOf(const Trace& trace, const StorageHistory& history) {
    if (history.events.empty()) {
        return nullptr;
    }
    Json events = Json::array();
    for (const StorageEvent& event : history.events) {
        events.push_back({{"kind", event.kind},
                          {"version", event.version},
                          {"description", event.description},
                          {"at", locationOf(trace, event.stack)},
                          {"values", event.values.empty() ? Json() : Json(event.values)},
                          {"left_out_before", event.skipped}});
    }
    return {{"tensor", tensorLabel(trace, history.tensor)}, {"events", events}};
}

Json stepsOf(const Trace& trace, const std::vector<ShownStep>& steps) {
    Json list = Json::array();
    for (const ShownStep& shown : steps) {
        const Step& step = trace.steps[shown.step];
        const NodeId node = step.kind == StepKind::Node ? trace.runs[RunId(step.subject)].node : NodeId();
        list.push_back({{"step", shown.step.index + 1},
                        {"node", node ? Json(trace.nodes[node].name.str()) : Json()},
                        {"description", describeStep(trace, shown.step)},
                        {"at", locationOf(trace, step.stack)},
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

/// Any string that is not known to be a path or code is taken for prose, so a new field is redacted by default.
void redact(Json& report, const Quoter& quoter) {
    std::vector<std::pair<std::string, Json*>> waiting{{"", &report}};
    while (!waiting.empty()) {
        const auto [key, value] = std::move(waiting.back());
        waiting.pop_back();
        if (value->is_string()) {
            const auto& text = value->get_ref<const std::string&>();
            const bool isCode = key == "patch" || key == "repro" || key == "versions";
            *value = (key == "file" ? quoter.path(text)
                      : isCode      ? quoter.verbatim(text)
                                    : quoter.sentences(text))
                         .toStdString();
        } else if (value->is_structured()) {
            for (const auto& item : value->items()) {
                waiting.emplace_back(value->is_array() || key == "versions" ? key : item.key(), &item.value());
            }
        }
    }
}

} // namespace

std::string jsonOf(const TracePtr& trace, const std::vector<Finding>& findings, const Options& options,
                   const Room& room) {
    const Quoter quoter(*trace, options.redact);
    const bool withValues = !options.redact;
    Json report = findingsJson(*trace, findings);
    for (std::size_t index = 0; index < std::min(findings.size(), room.detailed); ++index) {
        const Finding& finding = findings[index];
        Json& entry = report["findings"][index];
        entry["version_history"] = historyOf(*trace, storageHistory(*trace, finding, room.storageEvents, withValues));
        entry["steps"] = stepsOf(*trace, backwardSteps(*trace, &finding, room.steps, withValues));
        entry["graph"] = graphOf(neighbourhoodOf(*trace, &finding, quoter, room.boxes).scene);
    }
    report["file"] = trace->path;
    report["summary"] = summarize(findings);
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
            report["remarks"].push_back(tried.objection);
        }
    }
    if (options.redact) {
        redact(report, quoter);
    }
    return jsonText(report);
}

} // namespace retrograde::report
