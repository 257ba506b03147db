#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace retrograde::fixes {

/// The lines that differ between two texts.
class Diff {
public:
    static constexpr std::size_t kUsualContext = 3;

    struct Row {
        /// '+', '-' or ' '.
        char mark;
        /// With its line ending.
        std::string_view line;
    };

    /// The texts must outlive it.
    Diff(std::string_view before, std::string_view after);

    /// For `patch -p1` or `git apply`, in the folder of the file.
    std::string unified(const std::string& fileName, std::size_t context = kUsualContext) const;
    const std::vector<Row>& rows() const { return rows_; }
    /// Where a line of the old text is in the new one, or what took its place. Lines count from 1.
    int lineAfter(int lineBefore) const;

private:
    /// Whether each row is a change, or near enough to one to be its context.
    std::vector<bool> shownRows(std::size_t context) const;

    std::vector<Row> rows_;
};

} // namespace retrograde::fixes
