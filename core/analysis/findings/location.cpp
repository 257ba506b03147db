#include "core/analysis/findings/location.h"

#include "core/analysis/findings/source_text.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

constexpr std::size_t kLongestCode = 48;

Location locationOf(const Sources& sources, StackId stack) {
    if (!stack || !sources.frame(stack).file) {
        return {};
    }
    const Frame& frame = sources.frame(stack);
    return {frame.file, sources.file(frame.file).path(), frame.span, frame.function};
}

/// The recorder stores the source of just these files, where it can. A file without is told by its path.
bool isInstalledPackage(const SourceFile& file) {
    constexpr std::string_view kPackages = "-packages/";
    if (!file.text().empty()) {
        return true;
    }
    const std::size_t folder = file.path().rfind(kPackages);
    return folder != std::string::npos &&
           !std::string_view(file.path()).substr(folder + kPackages.size()).starts_with("torch/");
}

} // namespace

Location locate(const Trace& trace, StackId stack) {
    return locationOf(trace.sources(), trace.sources().userFrame(stack));
}

Location locateInner(const Trace& trace, StackId stack) {
    const Sources& sources = trace.sources();
    const StackId user = sources.userFrame(stack);
    for (StackId at = stack; at && at != user; at = sources.frame(at).caller) {
        if (const FileId file = sources.frame(at).file; file && isInstalledPackage(sources.file(file))) {
            return locationOf(sources, at);
        }
    }
    return {};
}

Location locateCode(const Trace& trace, StackId stack) {
    if (Location inner = locateInner(trace, stack); inner && !trace.sources().file(inner.file).text().empty()) {
        return inner;
    }
    return locate(trace, stack);
}

bool isModuleCall(const Frame& frame) {
    return frame.function == "_call_impl" || frame.function == "_wrapped_call_impl";
}

LineKey lineKey(const Trace& trace, StackId stack) {
    const Location own = locate(trace, stack);
    const Location inner = locateInner(trace, stack);
    return {own.file, own.span.line, inner.file, inner.span.line};
}

bool onSameLine(const Trace& trace, StackId a, StackId b) {
    return a == b || lineKey(trace, a) == lineKey(trace, b);
}

std::string locationText(const Location& place) {
    if (!place) {
        return "an unknown line";
    }
    const std::string name = place.path.substr(place.path.rfind('/') + 1);
    return place.span.line > 0 ? fmt::format("{}:{}", name, place.span.line) : name;
}

std::string locationText(const Trace& trace, StackId stack) {
    return locationText(locate(trace, stack));
}

Message describePlace(const Trace& trace, StackId stack) {
    Message own = Message::path(locationText(trace, stack));
    if (const Location inner = locateInner(trace, stack)) {
        return compose("{} (from {})", Message::path(locationText(inner)), own);
    }
    return own;
}

std::string codeAt(const Trace& trace, StackId stack) {
    const Location place = locateCode(trace, stack);
    if (!place) {
        return {};
    }
    const std::string_view code = codeOf(trace.sources().file(place.file), place.span);
    const bool fitsInSentence = code.size() <= kLongestCode && code.find_first_of("\n`") == std::string_view::npos;
    return fitsInSentence ? std::string(code) : "";
}

} // namespace retrograde
