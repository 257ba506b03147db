#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace retrograde::fixes {

/// The lines that differ between two texts.
class Diff {
public:
    /// The texts must outlive it.
    Diff(std::string_view before, std::string_view after);

    /// For `patch -p1` or `git apply`, in the folder of the file.
    std::string unified(const std::string& fileName) const;
    /// The numbers, in the new text, of those that are not blank.
    std::vector<int> addedLines() const;
    /// Where a line of the old text is in the new one, or what took its place. Lines count from 1.
    int lineAfter(int lineBefore) const;

private:
    struct Row {
        char mark;
        /// With its line ending.
        std::string_view line;
    };

    /// Whether each row is a change, or near enough to one to be its context.
    std::vector<bool> shownRows() const;

    std::vector<Row> rows_;
};

} // namespace retrograde::fixes
