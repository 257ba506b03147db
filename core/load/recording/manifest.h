#pragma once

#include "core/load/formats/json.h"
#include "core/load/formats/zip_archive.h"
#include "core/program/compilation.h"
#include "core/program/observation.h"
#include "core/trace/trace.h"

#include <map>
#include <set>
#include <unordered_map>

namespace retrograde::recording {

/// Where an event happened.
struct RecordedStack {
    StackId stack;
    /// The part of it that ends in the user's code, and the variable that is assigned there.
    StackId userPart;
    Symbol assigns;
};

struct TensorName {
    Symbol name;
    bool isParameter = false;
};

/// An exception that ended a thread, or the run.
struct Ending {
    ObservedError error;
    /// The number of the tensor that it is about.
    std::optional<std::int64_t> tensor;
};

/// manifest.json: the tables that events refer to, and how the run ended.
struct Manifest {
    Sources sources;
    /// It has a `job`, which readProcess() takes.
    bool isOfJob = false;
    std::vector<RecordedStack> stacks;
    std::unordered_map<std::int64_t, TensorName> names;
    /// That of the main thread comes last.
    std::vector<Ending> endings;
    std::vector<std::pair<std::string, std::string>> versions;
    std::vector<std::string> remarks;
    std::vector<Gap> gaps;
    /// The numbers of the entries in regions/.
    std::set<std::int64_t> regions;
    std::vector<CompilerNotice> notices;
    /// A handler caught the last exception, and then ended the run.
    bool wasHandled = false;
    /// An early recording that has dropped steps: their numbers are all that it knows of iterations.
    bool countsStepsOnly = false;
    bool hasValues = true;
    /// It has a ledger even if no op was recorded.
    bool limitsIterations = false;
    /// For an iteration that was kept, how many dropped ones it stands for.
    std::map<std::int64_t, std::int64_t> repeats;
    /// The entries that hold each of the three large ones. A file that is still being written has many.
    std::map<std::string, std::vector<std::string>, std::less<>> parts;

    /// In order. Empty if the file has no such entry.
    std::vector<std::string> partsOf(std::string_view entry) const;

    /// None for null.
    StackId stackAt(const Json& number) const { return number ? stacks[number.index(stacks.size())].stack : StackId(); }
    ObservedError errorAt(const Json& error) const;
};

/// The same stack, while the module with this path runs. Either may be missing.
StackId inModule(Sources& sources, StackId stack, const Json& module);

/// Throws InputError for a file of another kind or a newer version, and Corrupt. The result lives in `parser`.
Json parseManifest(const ZipArchive& archive, simdjson::dom::parser& parser);
/// Adds to `sources`, which are those of the job's other files. Throws Corrupt.
Manifest readManifest(const ZipArchive& archive, const Json& root, Sources sources);

} // namespace retrograde::recording
