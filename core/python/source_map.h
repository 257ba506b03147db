#pragma once

#include "core/python/parsed_file.h"

#include <optional>

namespace retrograde::python {

struct Replacement {
    Span span;
    std::string text;

    bool operator==(const Replacement&) const = default;
};

using Replacements = std::vector<Replacement>;

/// Nothing if two of them overlap.
std::optional<std::string> applyReplacements(const std::string& text, Replacements replacements);

/// Leads from the frames of a run to the syntax tree of their file, and writes replacements in the file's own style.
class SourceMap {
public:
    /// A file that does not parse has no sites.
    SourceMap(const Sources& sources, FileId file)
        : sources_(sources), file_(file), parsed_(ParsedFile::of(sources.file(file))) {}

    const ParsedFile& file() const { return parsed_; }
    const Source& source() const { return parsed_.source(); }
    std::string text(Span span) const { return std::string(source().text(span)); }

    /// Of the innermost frame in the user's code.
    Site find(StackId stack) const;
    /// Of each frame in this file, the innermost first.
    std::vector<Site> unwind(StackId stack) const;

    bool isImported(const Expr& expr) const { return parsed_.isImported(expr); }
    /// "torch.name", with the import that it needs added to `replacements`.
    std::string torchMember(std::string_view name, Replacements& replacements) const;

    /// The expression's text, in parentheses if an attribute could not follow it otherwise.
    std::string primary(const Expr& expr) const;
    Replacement append(const Expr& expr, std::string_view suffix) const;
    Replacement addArgument(const Expr& call, const std::string& argument) const;
    Replacement removeArgument(const Expr& call, const Expr& argument) const;
    Replacement insertBefore(const Stmt& stmt, const std::string& code) const;
    Replacement insertAfter(const Stmt& stmt, const std::string& code) const;
    Replacement remove(const Stmt& stmt) const;
    /// Nothing if the statement shares its line.
    std::optional<Replacements> wrapInWith(const Stmt& stmt, const std::string& manager) const;
    Replacement addImport(const std::string& code) const;

    bool isAloneOnItsLines(const Stmt& stmt) const;
    /// A line ending, and what stands before the statement on its line.
    std::string lineBreakFor(const Stmt& stmt) const;
    /// What the file indents a block by.
    std::string indentStep() const;

private:
    Site siteOf(const Frame& frame) const;
    Span linesOf(const Stmt& stmt) const;

    const Sources& sources_;
    FileId file_;
    const ParsedFile& parsed_;
};

} // namespace retrograde::python
