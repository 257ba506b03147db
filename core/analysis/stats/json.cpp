#include "core/analysis/stats/render.h"
#include "core/trace/job.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <unordered_set>

namespace retrograde::stats {
namespace {

std::string quote(const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string numberText(std::optional<double> number, int digits = 9) {
    if (!number) {
        return "null";
    }
    if (std::isnan(*number)) {
        return "\"nan\"";
    }
    return std::isinf(*number) ? fmt::format("\"{}\"", *number) : fmt::format("{:.{}g}", *number, digits);
}

std::string measureText(float number) {
    return numberText(Measure::has(number) ? std::optional<double>(number) : std::nullopt, 7);
}

std::string countText(std::optional<std::int64_t> count) {
    return count ? std::to_string(*count) : "null";
}

/// The keys of the listed leaves, and empty for the others.
Table<LeafId, std::string> keysOf(const Stats& stats) {
    Table<LeafId, std::string> keys;
    keys.resize(stats.ledger->leaves.size());
    for (const LeafId leaf : stats.whole.leaves) {
        keys[leaf] = quote(listedName(*stats.ledger, leaf));
    }
    return keys;
}

std::string parametersText(const Ledger& ledger, const LedgerRow& row, const Table<LeafId, std::string>& keys) {
    std::string text;
    std::unordered_set<std::string_view> used;
    for (std::size_t i = 0; i < row.measures.size(); ++i) {
        const LeafId leaf = ledger.sets[row.measured][i];
        const Measure& numbers = row.measures[i];
        if (keys[leaf].empty()) {
            continue;
        }
        // Two models may be known by one variable.
        const bool isTaken = !used.insert(keys[leaf]).second;
        const std::string key =
            isTaken ? quote(fmt::format("{} #{}", listedName(ledger, leaf), leaf.index)) : keys[leaf];
        text += fmt::format(
            R"({}{}: {{"grad_norm": {}, "weight_norm": {}, "update_ratio": {}, "zeros": {}, "non_finite": {}}})",
            text.empty() ? "" : ", ", key, measureText(numbers.gradNorm), measureText(numbers.weightNorm),
            numberText(numbers.updateRatio(), 4), measureText(numbers.zeros), numbers.nonFinite);
    }
    return text;
}

std::string rowText(const Ledger& ledger, const LedgerRow& row, std::int64_t number,
                    const Table<LeafId, std::string>& keys) {
    std::string losses;
    std::string rates;
    bool isSkipped = false;
    const std::vector<Act>& acts = ledger.actsOf(row);
    for (std::size_t i = 0; i < acts.size(); ++i) {
        isSkipped = isSkipped || acts[i].kind == ActKind::Skipped;
        if (row.values[i] && (acts[i].kind == ActKind::Accumulated || acts[i].kind == ActKind::Updated)) {
            std::string& list = acts[i].kind == ActKind::Updated ? rates : losses;
            list += (list.empty() ? "" : ", ") + numberText(row.values[i]);
        }
    }
    return fmt::format(
        R"({{"iteration": {}, "loss": {}, "losses": [{}], "learning_rates": [{}], "scale": {}, "skipped": {}, )"
        R"("live_graphs": {}, "saved_bytes": {}, "parameters": {{{}}}}})",
        number, numberText(ledger.lossOf(row)), losses, rates, numberText(row.scale), isSkipped,
        countText(row.liveGraphs), countText(row.savedBytes), parametersText(ledger, row, keys));
}

} // namespace

void writeStatsJson(const Stats& stats, const std::function<void(std::string_view)>& write) {
    const Table<LeafId, std::string> keys = keysOf(stats);
    write("{\n  \"schema\": 1,\n");
    if (stats.job) {
        write(fmt::format("  \"rank\": {},\n  \"ranks\": [", countText(stats.job->own->rank)));
        for (const auto& process : stats.job->processes) {
            write(fmt::format(R"({}{{"rank": {}, "iterations": {}, "collectives": {}, "ending": "{}"}})",
                              process == stats.job->processes.front() ? "\n    " : ",\n    ", countText(process->rank),
                              process->iterations, process->collectiveCount(), endingName(process->ending)));
        }
        write("\n  ],\n");
    }
    write("  \"iterations\": [");
    for (std::size_t i = 0; i < stats.rows.size(); ++i) {
        const LedgerRow& row = *stats.rows[i];
        write(i == 0 ? "\n    " : ",\n    ");
        write(rowText(*stats.ledger, row, row.isInLoop ? row.number : static_cast<std::int64_t>(i), keys));
    }
    const PeakMemory& memory = stats.memory;
    write(fmt::format(
        "\n  ],\n  \"memory\": {{\n    \"peak_bytes\": {},\n    \"gradient_bytes\": {},\n    \"update_bytes\": {},\n"
        "    \"outside_modules_bytes\": {},\n    \"by_module\": [",
        countText(memory.event ? std::optional(memory.bytes) : std::nullopt), memory.gradients, memory.updates,
        memory.outsideModules));
    for (const ModuleMemory& module : memory.byModule) {
        write(fmt::format(R"({}{{"module": {}, "bytes": {}, "total_bytes": {}}})",
                          &module == memory.byModule.data() ? "\n      " : ",\n      ", quote(module.module),
                          module.bytes, module.totalBytes));
    }
    write("\n    ]\n  }\n}\n");
}

} // namespace retrograde::stats
