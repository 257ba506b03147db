#pragma once

#include "core/program/ids.h"
#include "core/program/symbol.h"

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace retrograde {

/// Lines count from 1. Columns are byte offsets into their line, from 0, with the end excluded;
/// -1 means unknown.
struct Span {
    int line = 0;
    int column = -1;
    int endLine = 0;
    int endColumn = -1;

    bool operator==(const Span&) const = default;
};

class SourceFile {
public:
    /// `text` is UTF-8 and may be empty when the source is not at hand. `isUser` is false for libraries.
    SourceFile(std::string path, std::string text, bool isUser);

    const std::string& path() const { return path_; }
    const std::string& text() const { return text_; }
    bool isUser() const { return isUser_; }
    int lineCount() const { return static_cast<int>(lineStarts_.size()); }
    /// Without its line ending; empty when out of range.
    std::string_view line(int number) const;
    /// The text of a span, or its whole first line when the columns are unknown.
    std::string_view excerpt(const Span& span) const;

    /// The file's syntax tree, which core/python makes at the first call, from any thread. It lives as long as the
    /// file.
    template <typename Parse>
    const Parse& parsed() const {
        std::call_once(parsedOnce_, [this] { parsed_ = std::make_shared<const Parse>(*this); });
        return *static_cast<const Parse*>(parsed_.get());
    }

private:
    std::string path_;
    std::string text_;
    std::vector<std::size_t> lineStarts_;
    bool isUser_;
    mutable std::once_flag parsedOnce_;
    mutable std::shared_ptr<const void> parsed_;
};

/// A stack is its innermost frame, which links to its caller.
struct Frame {
    FileId file;
    Span span;
    Symbol function;
    StackId caller;
    /// The path of the innermost running nn.Module, such as "critic.layers.2"; read from the innermost frame.
    Symbol module;

    bool operator==(const Frame&) const = default;
};

/// The source files of a run and its interned call stacks.
class Sources {
public:
    FileId addFile(std::string path, std::string text, bool isUser = true);
    StackId intern(const Frame& frame);

    const SourceFile& file(FileId id) const { return *files_[id]; }
    std::size_t fileCount() const { return files_.size(); }
    const Frame& frame(StackId id) const { return frames_[id]; }
    std::size_t stackCount() const { return frames_.size(); }

    /// The innermost frame in the user's own code, else the innermost of all. None for none.
    StackId userFrame(StackId stack) const;
    /// Innermost first.
    std::vector<StackId> unwind(StackId stack) const;
    /// Empty outside modules and for no stack.
    Symbol moduleOf(StackId stack) const { return stack ? frames_[stack].module : Symbol(); }

    void setClassOf(Symbol module, Symbol className) { classes_[module] = className; }
    /// Such as "Linear" for a module's path. Empty if it is not known.
    Symbol classOf(Symbol module) const;

private:
    struct FrameHash {
        std::size_t operator()(const Frame& frame) const noexcept;
    };

    Table<FileId, std::shared_ptr<const SourceFile>> files_;
    Table<StackId, Frame> frames_;
    std::unordered_map<Frame, StackId, FrameHash> interned_;
    std::unordered_map<Symbol, Symbol> classes_;
};

} // namespace retrograde
