#include "core/load/recording/manifest.h"

#include "core/load/input_error.h"
#include "core/load/recording/recording.h"

#include "core/trace/gap_kind.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <unordered_set>

namespace retrograde::recording {
namespace {

struct RecordedFrame {
    Frame frame;
    Symbol assigns;
};

int positionAt(const Json& number, int fallback) {
    return number ? static_cast<int>(number.index(INT_MAX)) : fallback;
}

void checkVersion(const Json& root, const std::string& path) {
    if (!root["format"].isText() || root["format"].text() != "retrograde-recording") {
        throw InputError(path, "this is not a recording: its manifest is of another format");
    }
    if (const std::int64_t version = root["version"].integer(); version > kRecordingVersion) {
        throw InputError(path, fmt::format("this recording has format version {}, which is newer than the version {} "
                                           "that this Retrograde reads; update Retrograde",
                                           version, kRecordingVersion));
    }
}

std::vector<FileId> readFiles(const Json& files, const ZipArchive& archive, Sources& sources) {
    std::unordered_map<std::string, FileId> ofOtherRanks;
    for (FileId id(0); id.index < sources.fileCount(); ++id.index) {
        ofOtherRanks.emplace(sources.file(id).path(), id);
    }
    std::vector<FileId> ids;
    files.forEach([&](const Json& file) {
        const std::string path(file["path"].text());
        if (const auto known = ofOtherRanks.find(path); known != ofOtherRanks.end()) {
            ids.push_back(known->second);
            return;
        }
        const Json entry = file["source"];
        ids.push_back(sources.addFile(path, entry ? archive.read(std::string(entry.text())) : "", file["user"].flag()));
    });
    return ids;
}

std::vector<RecordedFrame> readFrames(const Json& list, const std::vector<FileId>& files) {
    std::vector<RecordedFrame> frames;
    list.forEach([&](const Json& frame) {
        const int line = positionAt(frame["line"], 0);
        const Span span{line, positionAt(frame["column"], -1), positionAt(frame["end_line"], line),
                        positionAt(frame["end_column"], -1)};
        const FileId file = files[frame["file"].index(files.size())];
        frames.push_back({{file, span, Symbol(frame["function"].textOr(""))}, Symbol(frame["assigns"].textOr(""))});
    });
    return frames;
}

void readStacks(const Json& list, const std::vector<RecordedFrame>& frames, Manifest& manifest) {
    list.forEach([&](const Json& numbers) {
        RecordedStack recorded;
        numbers.forEach([&](const Json& number) {
            auto [frame, assigns] = frames[number.index(frames.size())];
            frame.caller = recorded.stack;
            recorded.stack = manifest.sources.intern(frame);
            if (manifest.sources.file(frame.file).isUser()) {
                recorded.userPart = recorded.stack;
                recorded.assigns = assigns;
            }
        });
        manifest.stacks.push_back(recorded);
    });
}

void readNames(const Json& names, bool areParameters, Manifest& manifest) {
    names.forEachField([&](std::string_view key, const Json& name) {
        std::int64_t tensor = 0;
        if (std::from_chars(key.begin(), key.end(), tensor).ec != std::errc()) {
            throw Corrupt("a name is not keyed by a tensor's number");
        }
        manifest.names[tensor] = {Symbol(name.text()), areParameters};
    });
}

void readEnding(const Json& ending, Manifest& manifest) {
    const std::string_view how = ending["how"].textOr("");
    manifest.wasHandled = ending["handled"].flag() || how == "exit";
    const auto add = [&](const Json& error) {
        Ending added{manifest.errorAt(error)};
        added.error.thread = Symbol(error["thread"].textOr(""));
        added.error.wasHandled = manifest.wasHandled && added.error.thread.empty();
        if (error["tensor"]) {
            added.tensor = error["tensor"].integer();
        }
        manifest.endings.push_back(std::move(added));
    };
    ending["thread_errors"].forEach(add);
    if (how == "error" && !ending["error"]["thread"]) {
        add(ending["error"]);
    }
}

std::vector<std::string> remarksOn(const Json& root) {
    std::vector<std::string> remarks;
    const Json steps = root["steps"];
    const bool isThinned = steps["kept"].integerOr(0) < steps["run"].integerOr(0);
    const std::int64_t iterations = root["iterations"]["run"].integerOr(0);
    if (isThinned && iterations > 0 && !root["iterations"]["limit"]) {
        remarks.push_back(fmt::format("The run had {} iterations. The recording leaves out the ops of those that "
                                      "only repeat an earlier one.",
                                      iterations));
    } else if (isThinned && !root["iterations"]) {
        remarks.push_back(fmt::format("The run had {} steps, and the recording keeps {} of them.",
                                      steps["run"].integer(), steps["kept"].integerOr(0)));
    }
    if (steps["cut_live_graph"].flag()) {
        remarks.emplace_back("A graph outlived the iterations that were kept, so its oldest part is one opaque node.");
    }
    const Json values = root["values"];
    if (values["budget"].integerOr(1) == 0) {
        remarks.emplace_back("The recording holds shapes and no values.");
    } else if (values["exceeded"].flag()) {
        remarks.emplace_back(
            "Some values did not fit in the budget (record --values), so only their shapes are known.");
    }
    const std::string_view how = root["ending"]["how"].textOr("");
    if (how == "interrupt" || how == "signal") {
        remarks.emplace_back("The run was stopped before its end.");
    }
    return remarks;
}

/// A kind that a later recorder has added still counts as a gap.
GapKind gapKindNamed(std::string_view name) {
    static const std::unordered_map<std::string_view, GapKind> kinds = {
        {"function_transform", GapKind::FunctionTransform},
        {"forward_mode", GapKind::ForwardMode},
        {"tensor_subclass", GapKind::TensorSubclass},
        {"child_process", GapKind::ChildProcess},
        {"jit_trace", GapKind::TracedCode},
        {"compiled_autograd", GapKind::CompiledAutograd},
        {"cuda_graph", GapKind::CudaGraph},
    };
    const auto found = kinds.find(name);
    return found == kinds.end() ? GapKind::RecorderProblem : found->second;
}

void readMissingStretches(const Json& root, Manifest& manifest) {
    const Json ending = root["ending"];
    const std::string_view how = ending["how"].textOr("");
    if (how == "unfinished") {
        manifest.gaps.push_back({GapKind::Unfinished, manifest.stackAt(ending["stack"]), {}});
    }
    if (const std::int64_t status = ending["status"].integerOr(0); how == "exit" && status != 0) {
        manifest.gaps.push_back({GapKind::UnexplainedExit, {}, std::to_string(status)});
    }
    const Json iterations = root["iterations"];
    if (const Json limit = iterations["limit"]) {
        manifest.gaps.push_back({GapKind::IterationsLeftOut, {}, std::string(limit.text())});
    }
    if (const std::int64_t count = iterations["unmatched"].integerOr(0); count > 0) {
        manifest.gaps.push_back({GapKind::UnlikeIterations, {}, std::to_string(count)});
    }
}

void readGaps(const Json& root, Manifest& manifest) {
    readMissingStretches(root, manifest);
    root["unseen"].forEach([&](const Json& gap) {
        manifest.gaps.push_back(
            {gapKindNamed(gap["kind"].text()), manifest.stackAt(gap["stack"]), std::string(gap["detail"].textOr(""))});
    });
    root["problems"].forEach([&](const Json& problem) {
        std::string_view text = problem.text();
        text = text.substr(0, text.find_last_not_of('\n') + 1);
        manifest.gaps.push_back({GapKind::RecorderProblem, {}, std::string(text.substr(text.rfind('\n') + 1))});
    });
}

void readIterations(const Json& iterations, Manifest& manifest) {
    manifest.limitsIterations = static_cast<bool>(iterations["limit"]);
    iterations["kept"].forEach([&](const Json& kept) {
        if (const Json iteration = kept["iteration"]) {
            manifest.repeats[iteration.integer()] += static_cast<std::int64_t>(kept["repeats"].index(UINT32_MAX));
        }
    });
}

void readParts(const Json& parts, const ZipArchive& archive, Manifest& manifest) {
    if (!parts) {
        manifest.parts = {{"events.jsonl", {"events.jsonl"}}, {"values.safetensors", {"values.safetensors"}}};
        if (archive.contains("ledger.jsonl")) {
            manifest.parts["ledger.jsonl"] = {"ledger.jsonl"};
        }
        return;
    }
    // Naming a part again and again would get round the limit on what is unpacked.
    std::unordered_set<std::string_view> seen;
    parts.forEachField([&](std::string_view entry, const Json& names) {
        names.forEach([&](const Json& name) {
            if (!seen.insert(name.text()).second) {
                throw Corrupt("a part is listed twice");
            }
            manifest.parts[std::string(entry)].emplace_back(name.text());
        });
    });
}

} // namespace

std::vector<std::string> Manifest::partsOf(std::string_view entry) const {
    const auto found = parts.find(entry);
    return found == parts.end() ? std::vector<std::string>() : found->second;
}

ObservedError Manifest::errorAt(const Json& error) const {
    ObservedError read{Symbol(error["type"].text()), std::string(error["message"].text()), stackAt(error["stack"])};
    if (!error["fatal"].flag()) {
        return read;
    }
    // An error that is none of the endings has led to one, which is taken to be the last.
    const auto same = std::ranges::find_if(endings, [&](const Ending& ending) {
        return ending.error.exception == read.exception && ending.error.message == read.message;
    });
    if (!endings.empty()) {
        read.thread = (same != endings.end() ? *same : endings.back()).error.thread;
    }
    read.wasHandled = wasHandled && read.thread.empty();
    return read;
}

StackId inModule(Sources& sources, StackId stack, const Json& module) {
    if (!stack || !module) {
        return stack;
    }
    Frame frame = sources.frame(stack);
    frame.module = Symbol(module.text());
    return sources.intern(frame);
}

Json parseManifest(const ZipArchive& archive, simdjson::dom::parser& parser) {
    if (!archive.contains("manifest.json")) {
        throw InputError(archive.path(), "this is not a recording: it has no manifest.json");
    }
    const Json root = parseJson(parser, archive.read("manifest.json"));
    checkVersion(root, archive.path());
    return root;
}

Manifest readManifest(const ZipArchive& archive, const Json& root, Sources sources) {
    Manifest manifest{.sources = std::move(sources), .isOfJob = static_cast<bool>(root["job"])};
    readStacks(root["stacks"], readFrames(root["frames"], readFiles(root["files"], archive, manifest.sources)),
               manifest);
    readNames(root["names"], false, manifest);
    readNames(root["parameters"], true, manifest);
    root["modules"].forEachField([&](std::string_view module, const Json& className) {
        manifest.sources.setClassOf(Symbol(module), Symbol(className.text()));
    });
    readEnding(root["ending"], manifest);
    for (const auto& [label, key] : {std::pair{"PyTorch", "torch"}, {"Python", "python"}, {"Recorder", "recorder"}}) {
        if (const Json version = root[key]) {
            manifest.versions.emplace_back(label, version.text());
        }
    }
    manifest.hasValues = root["values"]["budget"].integerOr(1) != 0;
    manifest.countsStepsOnly =
        !root["iterations"] && root["steps"]["kept"].integerOr(0) < root["steps"]["run"].integerOr(0);
    manifest.remarks = remarksOn(root);
    readGaps(root, manifest);
    root["regions"].forEach([&](const Json& number) { manifest.regions.insert(number.integer()); });
    root["compiler"].forEach([&](const Json& notice) {
        manifest.notices.push_back({notice["kind"].text() == "graph_break", std::string(notice["reason"].text()),
                                    manifest.stackAt(notice["stack"])});
    });
    readIterations(root["iterations"], manifest);
    readParts(root["parts"], archive, manifest);
    return manifest;
}

} // namespace retrograde::recording
