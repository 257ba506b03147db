#include "app/trial/job.h"

#include "core/analysis/findings/wording.h"
#include "core/load/formats/zip_archive.h"
#include "core/load/input_error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

namespace retrograde::trial {
namespace {

/// What the recorder puts in the place of a secret.
constexpr std::string_view kMask = "***";

bool isSameArgument(const std::string& given, const std::string& recorded) {
    const std::size_t mask = recorded.find(kMask);
    return mask == std::string::npos ? given == recorded : given.starts_with(recorded.substr(0, mask));
}

} // namespace

RecordedJob recordedJob(const Trace& trace) {
    RecordedJob recorded;
    try {
        const auto manifest = nlohmann::json::parse(ZipArchive(trace.path, INT64_MAX).read("manifest.json"));
        recorded.job.command = manifest.value("command", std::vector<std::string>());
        if (manifest.value("module", false)) {
            recorded.job.start = Job::Start::Module;
        }
        recorded.needsLauncher = manifest.contains("job") && manifest["job"].value("launched", false);
        if (manifest.contains("seconds")) {
            recorded.seconds = manifest["seconds"].get<double>();
        }
    } catch (const InputError&) {
        return {};
    } catch (const nlohmann::json::exception&) {
        return {};
    }
    return recorded;
}

bool isSameCommand(const Job& job, const Job& recorded) {
    if (recorded.command.empty() || job.command.size() < recorded.command.size()) {
        return false;
    }
    // A launcher's own arguments come first.
    const std::size_t skipped = job.command.size() - recorded.command.size();
    if (skipped > 0 && job.start != Job::Start::Launcher) {
        return false;
    }
    const auto script = job.command.begin() + static_cast<std::ptrdiff_t>(skipped);
    return std::filesystem::path(*script).filename() == std::filesystem::path(recorded.command.front()).filename() &&
           std::equal(script + 1, job.command.end(), recorded.command.begin() + 1, isSameArgument);
}

std::string shellWord(const std::string& word) {
    const auto isPlain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::string_view("_-+=.,/:@%").find(letter) != std::string_view::npos;
    };
    if (!word.empty() && std::ranges::all_of(word, isPlain)) {
        return word;
    }
    std::string quoted = "'";
    for (const char letter : printable(word)) {
        quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    }
    return quoted + "'";
}

std::string commandText(const Job& job) {
    std::string text;
    if (job.start != Job::Start::Script) {
        text = job.start == Job::Start::Module ? "-m" : "--";
    }
    for (const std::string& word : job.command) {
        text += (text.empty() ? "" : " ") + shellWord(word);
    }
    return text;
}

} // namespace retrograde::trial
