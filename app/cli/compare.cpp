#include "core/analysis/compare/compare.h"
#include "app/cli/commands.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/wording.h"
#include "core/load/load.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace retrograde::cli {
namespace {

using Json = nlohmann::ordered_json;
using Runs = std::array<TracePtr, 2>;

/// A longer table leaves out the rows that agree, and then those past this many.
constexpr std::size_t kMostRows = 40;

double toleranceFrom(const Invocation& invocation, const std::string& name, double usual) {
    const double value = invocation.real(name).value_or(usual);
    if (value < 0) {
        throw UsageError(name + " cannot be negative");
    }
    return value;
}

Json pointJson(const Trace& trace, const PartingPoint& point) {
    if (!point.op && !point.node && !point.tensor) {
        return nullptr;
    }
    const Location place = locate(trace, point.stack);
    return {{"op", point.op ? Json(opName(trace.ops[point.op].name)) : Json()},
            {"node", point.node ? Json(trace.nodes[point.node].name.str()) : Json()},
            {"file", place ? Json(place.path) : Json()},
            {"line", place ? Json(place.span.line) : Json()}};
}

std::string asJson(const Runs& runs, const Comparison& comparison, const Tolerance& tolerance) {
    Json tensors = Json::array();
    for (const ComparedTensor& row : comparison.tensors) {
        const Difference& difference = row.difference;
        const bool measured = difference.agreement == Agreement::Same || difference.agreement == Agreement::Differs;
        const Json largest = std::isfinite(difference.largest) ? Json(difference.largest) : Json("inf");
        tensors.push_back({{"name", row.name},
                           {"role", roleName(row.role)},
                           {"agreement", agreementName(difference.agreement)},
                           {"differing_elements", measured ? Json(difference.count) : Json()},
                           {"largest_difference", measured ? largest : Json()},
                           {"relative_difference", measured ? Json(difference.relative) : Json()}});
    }
    Json parting;
    if (const auto& found = comparison.parting) {
        parting = {{"phase", found->inBackward ? "backward" : "forward"},
                   {"message", found->message.text()},
                   {"a", pointJson(*runs[0], found->points[0])},
                   {"b", pointJson(*runs[1], found->points[1])}};
    }
    Json remarks = Json::array();
    for (const Message& remark : comparison.remarks) {
        remarks.push_back(remark.text());
    }
    return jsonText({{"schema", 1},
                     {"same", comparison.same},
                     {"verdict", comparison.verdict.text()},
                     {"rtol", tolerance.relative},
                     {"atol", tolerance.absolute},
                     {"tensors", std::move(tensors)},
                     {"first_difference", std::move(parting)},
                     {"remarks", std::move(remarks)}});
}

std::string table(const Comparison& comparison) {
    std::vector<const ComparedTensor*> rows;
    std::size_t width = 0;
    for (const ComparedTensor& row : comparison.tensors) {
        const bool minor = row.role == ComparedTensor::Role::Intermediate || comparison.tensors.size() > kMostRows;
        if ((row.difference.disagrees() || !minor) && rows.size() < kMostRows) {
            rows.push_back(&row);
            width = std::max(width, row.name.size());
        }
    }
    std::string text;
    for (const ComparedTensor* row : rows) {
        text += fmt::format("{:7}  {:12}  {:{}}  {}\n", row->difference.disagrees() ? "differs" : "same",
                            roleName(row->role), printable(row->name), width,
                            describeDifference(row->difference, row->values[0], row->values[1]));
    }
    if (comparison.tensors.size() > kMostRows) {
        text += fmt::format("({} more; --json lists them all)\n", comparison.tensors.size() - rows.size());
    }
    return text.empty() ? text : text + "\n";
}

std::string asText(const Runs& runs, const Comparison& comparison) {
    std::string text = fmt::format("A: {}\nB: {}\n\n", printable(runs[0]->path), printable(runs[1]->path));
    text += table(comparison);
    if (const auto& parting = comparison.parting) {
        text += printable(parting->message.text()) + "\n";
        for (std::size_t side = 0; side < 2; ++side) {
            const Location place = locate(*runs[side], parting->points[side].stack);
            const std::string_view line = place ? runs[side]->sources().file(place.file).line(place.span.line) : "";
            if (!trimmed(line).empty()) {
                text += fmt::format("  {} {:4} | {}\n", "AB"[side], place.span.line, printable(trimmed(line)));
            }
        }
        text += "\n";
    }
    for (const Message& remark : comparison.remarks) {
        text += "note: " + printable(remark.text()) + "\n";
    }
    return text + printable(comparison.verdict.text()) + "\n";
}

int compare(const Invocation& invocation) {
    const Tolerance tolerance{toleranceFrom(invocation, "--rtol", Tolerance().relative),
                              toleranceFrom(invocation, "--atol", Tolerance().absolute)};
    const RunOptions options = runOptionsFrom(invocation);
    const Runs runs{runFile(invocation.text("A"), options), runFile(invocation.text("B"), options)};
    const Comparison comparison = compareRuns(*runs[0], *runs[1], tolerance);
    if (comparison.same && !comparison.comparedValues() && !options.shapesOnly) {
        throw UsageError("the two runs have no output or gradient with values in common, so nothing can be compared");
    }
    write(stdout, invocation.has("--json") ? asJson(runs, comparison, tolerance) : asText(runs, comparison));
    return comparison.same ? kExitOk : kExitFound;
}

} // namespace

Command compareCommand() {
    return {
        .name = "compare",
        .summary = "Compare the values and gradients of two runs",
        .details = "Compares the outputs and each parameter's gradient, and names the first op at which the runs part. "
                   "Exits with 1 if they differ.",
        .positionals = {{"A", "The model before a rewrite"}, {"B", "The model after it"}},
        .options = {{"--json", "", "Print the comparison as JSON"},
                    {"--rtol", "X", fmt::format("Relative tolerance (default {})", Tolerance().relative)},
                    {"--atol", "X", fmt::format("Absolute tolerance (default {})", Tolerance().absolute)}},
        .run = compare,
    };
}

} // namespace retrograde::cli
