#include "core/load/recording/manifest.h"

#include "core/load/input_error.h"
#include "core/load/recording/recording.h"

#include <fmt/core.h>

#include <charconv>
#include <climits>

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

void readFiles(const Json& files, const ZipArchive& archive, Sources& sources) {
    files.forEach([&](const Json& file) {
        const Json entry = file["source"];
        sources.addFile(std::string(file["path"].text()), entry ? archive.read(std::string(entry.text())) : "",
                        file["user"].flag());
    });
}

std::vector<RecordedFrame> readFrames(const Json& list, const Sources& sources) {
    std::vector<RecordedFrame> frames;
    list.forEach([&](const Json& frame) {
        const int line = positionAt(frame["line"], 0);
        const Span span{line, positionAt(frame["column"], -1), positionAt(frame["end_line"], line),
                        positionAt(frame["end_column"], -1)};
        const FileId file(frame["file"].index(sources.fileCount()));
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

std::vector<std::string> remarksOn(const Json& root) {
    std::vector<std::string> remarks;
    const Json steps = root["steps"];
    if (steps["kept"].integerOr(0) < steps["run"].integerOr(0)) {
        remarks.push_back(fmt::format("The run had {} steps, and the recording keeps {} of them.",
                                      steps["run"].integer(), steps["kept"].integerOr(0)));
    }
    if (steps["cut_live_graph"].flag()) {
        remarks.emplace_back("A graph outlived the steps that were kept, so its oldest part is one opaque node.");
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
    root["problems"].forEach([&](const Json& problem) {
        std::string_view text = problem.text();
        text = text.substr(0, text.find_last_not_of('\n') + 1);
        remarks.push_back(fmt::format("The recorder missed part of the run ({}).", text.substr(text.rfind('\n') + 1)));
    });
    return remarks;
}

} // namespace

ObservedError Manifest::errorAt(const Json& error) const {
    return {Symbol(error["type"].text()), std::string(error["message"].text()), stackAt(error["stack"])};
}

Manifest readManifest(const ZipArchive& archive) {
    if (!archive.contains("manifest.json")) {
        throw InputError(archive.path(), "this is not a recording: it has no manifest.json");
    }
    simdjson::dom::parser parser;
    const Json root = parseJson(parser, archive.read("manifest.json"));
    checkVersion(root, archive.path());

    Manifest manifest;
    readFiles(root["files"], archive, manifest.sources);
    readStacks(root["stacks"], readFrames(root["frames"], manifest.sources), manifest);
    readNames(root["names"], false, manifest);
    readNames(root["parameters"], true, manifest);
    if (const Json ending = root["ending"]; ending["how"].textOr("") == "error") {
        manifest.uncaught = manifest.errorAt(ending["error"]);
    }
    for (const auto& [label, key] : {std::pair{"PyTorch", "torch"}, {"Python", "python"}, {"Recorder", "recorder"}}) {
        if (const Json version = root[key]) {
            manifest.versions.emplace_back(label, version.text());
        }
    }
    manifest.hasValues = root["values"]["budget"].integerOr(1) != 0;
    manifest.remarks = remarksOn(root);
    return manifest;
}

} // namespace retrograde::recording
