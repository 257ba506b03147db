#pragma once

#include "core/load/script/syntax/ast.h"
#include "core/program/sources.h"

#include <optional>
#include <unordered_map>
#include <unordered_set>

namespace retrograde::fixes {

using script::Expr;
using script::ExprKind;
using script::Stmt;
using script::StmtKind;

struct Replacement {
    script::Span span;
    std::string text;

    bool operator==(const Replacement&) const = default;
};

using Replacements = std::vector<Replacement>;

/// Nothing if two of them overlap.
std::optional<std::string> applyReplacements(const std::string& text, Replacements replacements);

/// A place in the syntax tree. An augmented assignment or a `return` has no expression.
struct Site {
    const Stmt* stmt = nullptr;
    const Expr* expr = nullptr;

    explicit operator bool() const { return stmt != nullptr; }
};

/// Leads from the frames of a run to the syntax tree of their file, and writes replacements in the file's own style.
class SourceMap {
public:
    /// A file that our parser refuses has no sites.
    SourceMap(const Sources& sources, FileId file);

    const script::Source& source() const { return module_.source; }
    std::string text(script::Span span) const { return std::string(module_.source.text(span)); }

    /// Of the innermost frame in the user's code.
    Site find(StackId stack) const;
    /// Of each frame in this file, the innermost first.
    std::vector<Site> unwind(StackId stack) const;

    /// Null at the top of a statement.
    const Expr* parentOf(const Expr& expr) const;
    /// Null at the top of a function or of the file.
    const Stmt* parentOf(const Stmt& stmt) const { return places_.at(&stmt).parent; }
    const script::Block* blockOf(const Stmt& stmt) const { return places_.at(&stmt).block; }
    const script::Function* functionOf(const Stmt& stmt) const { return places_.at(&stmt).function; }

    /// Whether the expression is a module, or a path into one such as `torch.nn.functional`.
    bool isImported(const Expr& expr) const;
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

private:
    struct Place {
        const Stmt* parent;
        const script::Block* block;
        const script::Function* function;
    };

    void index(const script::Block& block, const Stmt* parent, const script::Function* function);
    void index(const Expr* expr, const Expr* parent, const Stmt& stmt);
    Site siteOf(const Frame& frame) const;
    Site siteOfLine(int line) const;
    script::Span linesOf(const Stmt& stmt) const;
    bool isAloneOnItsLines(const Stmt& stmt) const;
    /// A line ending, and what stands before the statement on its line.
    std::string lineBreakFor(const Stmt& stmt) const;

    const Sources& sources_;
    FileId file_;
    script::Module module_;
    std::unordered_map<const Stmt*, Place> places_;
    std::unordered_map<const Expr*, const Expr*> parents_;
    /// By the offset at which they end: Python versions differ on where a call over several lines starts.
    std::unordered_multimap<std::uint32_t, Site> sites_;
    std::unordered_set<std::string> imported_;
    std::string torchName_;
};

} // namespace retrograde::fixes
