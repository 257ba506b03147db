#include "core/analysis/diagnosis/json.h"

#include "core/analysis/findings/retelling.h"
#include "core/analysis/findings/wording.h"
#include "core/trace/job.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <charconv>
#include <cmath>

namespace retrograde {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;
constexpr std::int64_t kMostValues = 256;

template <class T>
Json orNull(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

Json numberJson(double value) {
    if (std::isfinite(value)) {
        return value;
    }
    if (std::isnan(value)) {
        return "nan";
    }
    return value > 0 ? "inf" : "-inf";
}

Json triedJson(Tried tried) {
    switch (tried) {
    case Tried::Replay:
        return "replay";
    case Tried::Engine:
        return "engine";
    case Tried::PyTorch:
        return "pytorch";
    case Tried::Not:
        break;
    }
    return nullptr;
}

Json nodeJson(const Trace& trace, const Finding& finding) {
    if (!finding.node && finding.original) {
        return nodeJson(*finding.original->trace, finding.original->finding());
    }
    return finding.node ? Json(trace.nodes[finding.node].name.str()) : Json();
}

Json findingJson(const Trace& trace, const Finding& finding) {
    constexpr std::array kRoles{"made", "saved", "cause", "context", "failed"};
    Json story = Json::array();
    for (const StoryStep& step : finding.story) {
        story.push_back({{"role", kRoles[static_cast<std::size_t>(step.role)]},
                         {"label", step.label.text()},
                         {"at", locationJson(trace, step.stack)}});
        if (step.rank) {
            story.back()["rank"] = *step.rank;
        }
    }
    Json fixes = Json::array();
    for (const Fix& fix : finding.fixes) {
        fixes.push_back({{"summary", fix.summary.text()},
                         {"patch", orNull(fix.patch)},
                         {"verified", fix.verified},
                         {"tried", triedJson(fix.tried)},
                         {"caveat", fix.caveat.empty() ? Json() : Json(fix.caveat.text())}});
    }
    Json notes = Json::array();
    for (const Message& note : finding.notes) {
        notes.push_back(note.text());
    }
    return {{"kind", kindId(finding.kind)},
            {"severity", severityName(finding.severity)},
            {"node", nodeJson(trace, finding)},
            {"message", finding.message.text()},
            {"iteration", orNull(finding.iteration)},
            {"rank", orNull(finding.rank)},
            {"raised_at", locationJson(trace, finding.raisedAt)},
            {"created_at", locationJson(trace, finding.createdAt)},
            {"caused_at", locationJson(trace, finding.causedAt)},
            {"story", std::move(story)},
            {"notes", std::move(notes)},
            {"races_with", finding.racesWith},
            {"fixes", std::move(fixes)}};
}

/// The double that prints as the float does: 0.1 and not 0.10000000149011612.
double shortest(float value) {
    const std::string digits = fmt::format("{}", value);
    double result = value;
    std::from_chars(digits.data(), digits.data() + digits.size(), result);
    return result;
}

Json valuesJson(const Array& array) {
    if (!array.hasValues() || array.numel() > kMostValues) {
        return nullptr;
    }
    if (!isDifferentiable(array.dtype)) {
        return array.toIntegers();
    }
    Json values = Json::array();
    for (const double value : array.toDoubles()) {
        values.push_back(
            numberJson(realTypeOf(array.dtype) == DType::Float64 ? value : shortest(static_cast<float>(value))));
    }
    return values;
}

Json variableJson(const NamedTensor& variable) {
    const Shape& sizes = variable.values.sizes;
    return {{"shape", std::vector<std::int64_t>(sizes.begin(), sizes.end())},
            {"dtype", dtypeName(variable.values.dtype)},
            {"requires_grad", variable.requiresGrad},
            {"is_view", variable.isView},
            {"version", variable.version},
            {"grad_fn", variable.gradFn.empty() ? Json() : Json(variable.gradFn.str())},
            {"values", valuesJson(variable.values)},
            {"grad", variable.grad ? valuesJson(variable.gradValues) : Json()}};
}

} // namespace

Json locationJson(const Trace& trace, StackId stack) {
    const Location place = locate(trace, stack);
    if (!place) {
        return nullptr;
    }
    Json json{{"file", place.path}, {"line", place.span.line}};
    if (place.span.column >= 0) {
        json["column"] = place.span.column + 1;
    }
    if (const Symbol module = trace.sources().moduleOf(stack); !module.empty()) {
        json["module"] = module.str();
    }
    if (const Location inner = locateInner(trace, stack)) {
        json["inner"] = {{"file", inner.path}, {"line", inner.span.line}};
    }
    return json;
}

Json findingsJson(const Trace& trace, const std::vector<Finding>& findings) {
    Json json{{"schema", kSchema}, {"findings", Json::array()}};
    for (const Finding& finding : findings) {
        json["findings"].push_back(findingJson(trace, finding));
    }
    const Coverage coverage = coverageOf(trace);
    json["coverage"] = {{"complete", coverage.complete()}, {"gaps", Json::array()}};
    for (const Coverage::Gap& gap : coverage.gaps) {
        json["coverage"]["gaps"].push_back(gap.sentence.text());
    }
    if (const auto& replay = trace.replay) {
        json["replay"] = {{"agrees", replay->agrees},
                          {"opaque_ops", replay->opaqueOps},
                          {"gradient_error", orNull(replay->gradientError)},
                          {"worst_gradient_error", orNull(replay->worstGradientError)}};
        if (!replay->agrees) {
            json["replay"]["first_difference"] = {{"message", replay->firstDifference},
                                                  {"at", locationJson(trace, replay->firstDifferenceAt)}};
        }
    }
    if (trace.job) {
        json["job"] = {{"world_size", trace.job->worldSize}, {"files", Json::array()}};
        for (const auto& process : trace.job->processes) {
            json["job"]["files"].push_back({{"rank", orNull(process->rank)}, {"path", process->path}});
        }
    }
    json["remarks"] = trace.remarks;
    return json;
}

Json stateJson(const Trace& trace) {
    Json order = Json::array();
    for (const RunRecord& run : trace.runs) {
        order.push_back(trace.nodes[run.node].name.str());
    }
    // The names are distinct, and appending skips the linear search of an ordered object.
    Json::object_t variables;
    for (const NamedTensor& variable : trace.variables) {
        variables.emplace_back(variable.name, variableJson(variable));
    }
    return {{"schema", kSchema}, {"backward_order", std::move(order)}, {"variables", std::move(variables)}};
}

std::string jsonText(const Json& value) {
    return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string findingsJsonText(const Trace& trace, const std::vector<Finding>& findings) {
    return jsonText(findingsJson(trace, findings));
}

std::string stateJsonText(const Trace& trace) {
    return jsonText(stateJson(trace));
}

} // namespace retrograde
