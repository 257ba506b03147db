#include "core/program/sources.h"

#include <boost/container_hash/hash.hpp>

#include <algorithm>

namespace retrograde {
namespace {

constexpr int kMostLineStacks = 5000;

} // namespace

SourceFile::SourceFile(std::string path, std::string text, bool isUser)
    : path_(std::move(path)), text_(std::move(text)), isUser_(isUser) {
    for (std::size_t start = 0; start < text_.size();) {
        lineStarts_.push_back(start);
        start = std::min(text_.find('\n', start), text_.size()) + 1;
    }
}

std::string_view SourceFile::line(int number) const {
    if (number < 1 || number > lineCount()) {
        return {};
    }
    std::string_view rest = std::string_view(text_).substr(lineStarts_[number - 1]);
    rest = rest.substr(0, rest.find('\n'));
    if (rest.ends_with('\r')) {
        rest.remove_suffix(1);
    }
    return rest;
}

std::string_view SourceFile::excerpt(const Span& span) const {
    if (span.column < 0 || span.endColumn < 0 || span.line < 1 || span.endLine < span.line ||
        span.endLine > lineCount()) {
        return line(span.line);
    }
    const auto offsetOf = [&](int number, int column) {
        return lineStarts_[number - 1] + std::min(static_cast<std::size_t>(column), line(number).size());
    };
    const std::size_t begin = offsetOf(span.line, span.column);
    return std::string_view(text_).substr(begin, std::max(begin, offsetOf(span.endLine, span.endColumn)) - begin);
}

std::size_t Sources::FrameHash::operator()(const Frame& frame) const noexcept {
    std::size_t hash = std::hash<Symbol>()(frame.module);
    boost::hash_combine(hash, frame.caller.index);
    boost::hash_combine(hash, frame.file.index);
    boost::hash_combine(hash, frame.span.line);
    boost::hash_combine(hash, frame.span.column);
    boost::hash_combine(hash, frame.span.endColumn);
    return hash;
}

FileId Sources::addFile(std::string path, std::string text, bool isUser) {
    const FileId id = files_.add(std::make_shared<const SourceFile>(std::move(path), std::move(text), isUser));
    // A finding may blame a line on which no op ran, such as `losses.append(loss)`, so each line gets a stack.
    for (int line = 1; isUser && line <= std::min(file(id).lineCount(), kMostLineStacks); ++line) {
        intern({id, {line, -1, line, -1}});
    }
    return id;
}

StackId Sources::intern(const Frame& frame) {
    const auto [entry, isNew] = interned_.try_emplace(frame, frames_.nextId());
    if (isNew) {
        frames_.add(frame);
    }
    return entry->second;
}

StackId Sources::userFrame(StackId stack) const {
    for (StackId at = stack; at; at = frames_[at].caller) {
        if (frames_[at].file && file(frames_[at].file).isUser()) {
            return at;
        }
    }
    return stack;
}

Symbol Sources::classOf(Symbol module) const {
    const auto found = classes_.find(module);
    return found == classes_.end() ? Symbol() : found->second;
}

std::vector<StackId> Sources::unwind(StackId stack) const {
    std::vector<StackId> frames;
    for (; stack; stack = frames_[stack].caller) {
        frames.push_back(stack);
    }
    return frames;
}

} // namespace retrograde
