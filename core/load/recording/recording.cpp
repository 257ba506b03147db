#include "core/load/recording/recording.h"

#include "core/engine/compiled/referee.h"
#include "core/engine/replay.h"
#include "core/load/formats/json_lines.h"
#include "core/load/input_error.h"
#include "core/load/recording/ledger_reader.h"
#include "core/load/recording/translator.h"

#include "core/trace/gap_kind.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

using namespace recording;

constexpr const char* kEvents = "events.jsonl";
constexpr const char* kValues = "values.safetensors";

[[noreturn]] void reportEmpty(const std::string& path, const Manifest& manifest) {
    const bool hasChildren = std::ranges::count(manifest.gaps, GapKind::ChildProcess, &Gap::kind) > 0;
    throw InputError(path, fmt::format("no op was recorded, so there is nothing to check: {}",
                                       hasChildren ? "the program started other processes, which are not recorded"
                                                   : "the program ran none that the recorder can see"));
}

StoredValues readValues(const ZipArchive& archive, const Manifest& manifest) {
    NamedArrays arrays;
    for (const std::string& part : manifest.partsOf(kValues)) {
        std::ranges::move(parseSafetensors(archive.read(part), archive.path()), std::back_inserter(arrays));
    }
    return StoredValues(std::move(arrays));
}

Recording translate(const ZipArchive& archive, Manifest& manifest, const RunOptions& options) {
    const StoredValues values = readValues(archive, manifest);
    RecordedRegions regions;
    try {
        regions = readRegions(archive, manifest);
    } catch (const Corrupt& fault) {
        reportCorrupt(archive.path(), "the graphs of a region", fault);
    } catch (const OpError& fault) {
        reportCorrupt(archive.path(), "the graphs of a region", fault);
    }
    Translator translator(manifest, std::move(regions), values, options.limits.recursion);
    std::string entry = kEvents;
    std::size_t line = 0;
    try {
        for (const std::string& part : manifest.partsOf(kEvents)) {
            entry = part;
            line = 1;
            forEachJsonLine(archive, part, [&](const Json& event) {
                if (options.progress && options.progress->cancelled) {
                    throw Cancelled();
                }
                translator.translate(event);
                ++line;
            });
            --line;
        }
        auto variables = translator.variables();
        auto program = translator.finish();
        if (translator.isEmpty() && !manifest.limitsIterations && !manifest.isOfJob) {
            reportEmpty(archive.path(), manifest);
        }
        return {std::move(program),
                std::move(manifest.versions),
                std::move(manifest.remarks),
                std::move(variables),
                manifest.hasValues,
                std::move(manifest.gaps),
                nullptr,
                translator.isEmpty() && !manifest.limitsIterations};
    } catch (const Corrupt& fault) {
        reportCorrupt(archive.path(), fmt::format("line {} of {}", line, entry), fault);
    } catch (const OpError& fault) {
        reportCorrupt(archive.path(), fmt::format("line {} of {}", line, entry), fault);
    }
}

template <class Run>
auto refusingAsInputError(const std::string& path, Run run) {
    try {
        return run();
    } catch (const LimitExceeded& refusal) {
        throw InputError(path, refusal);
    } catch (const Refusal& refusal) {
        throw InputError(path, refusal.what());
    }
}

std::shared_ptr<Trace> run(Recording& recording, EngineOptions options) {
    if (options.runFirst) {
        return replay(recording.program, options); // Another order is asked for, so there is nothing to check.
    }
    options.shapesOnly = options.shapesOnly || !recording.hasValues;
    try {
        return replayChecked(recording.program, options, {recording.variables});
    } catch (const ValuesTooLarge&) {
        options.shapesOnly = true;
        recording.remarks.emplace_back(
            "The values do not fit in memory (--max-memory), so the replay has shapes alone.");
        return replayChecked(recording.program, options, {recording.variables});
    } catch (const OpError& fault) {
        throw Refusal(std::string("the recording is corrupt: ") + fault.what());
    }
}

} // namespace

void reportCorrupt(const std::string& path, const std::string& where, const std::exception& fault) {
    throw InputError(path, fmt::format("the recording is corrupt: in {}, {}", where, fault.what()));
}

Recording readRecording(const std::string& path, const RunOptions& options, Sources ofOtherRanks) {
    const ZipArchive archive(path, options.limits.unpackedBytes);
    Manifest manifest;
    try {
        simdjson::dom::parser parser;
        manifest = readManifest(archive, parseManifest(archive, parser), std::move(ofOtherRanks));
    } catch (const Corrupt& fault) {
        reportCorrupt(path, "manifest.json", fault);
    }
    return refusingAsInputError(path, [&] {
        const MemoryLimit limit(options.limits.tensorBytes);
        Recording recording = translate(archive, manifest, options);
        recording.ledger = readLedger(archive, manifest);
        return recording;
    });
}

std::shared_ptr<Trace> replayRecording(const std::string& path, Recording recording, const RunOptions& options) {
    std::shared_ptr<Trace> trace = refusingAsInputError(path, [&] { return run(recording, options); });
    trace->inputKind = InputKind::Recording;
    trace->path = path;
    trace->ledger = std::move(recording.ledger);
    trace->versions = std::move(recording.versions);
    trace->remarks.insert(trace->remarks.begin(), recording.remarks.begin(), recording.remarks.end());
    for (Gap& gap : recording.gaps) {
        trace->addGap(std::move(gap));
    }
    if (!options.runFirst) {
        checkRegions(*trace, options);
    }
    return trace;
}

} // namespace retrograde
