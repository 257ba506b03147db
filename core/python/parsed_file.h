#pragma once

#include "core/program/sources.h"
#include "core/python/ast.h"

#include <unordered_set>

namespace retrograde::python {

/// A place in the syntax tree. An augmented assignment or a `return` has no expression.
struct Site {
    const Stmt* stmt = nullptr;
    const Expr* expr = nullptr;

    explicit operator bool() const { return stmt != nullptr; }
};

/// The syntax tree of one source file of a run, and the ways into it. A file that does not parse has no statements.
class ParsedFile {
public:
    /// Parses the file at the first call, from any thread. The result lives as long as the file.
    static const ParsedFile& of(const SourceFile& file) { return file.parsed<ParsedFile>(); }

    explicit ParsedFile(const SourceFile& file);

    const Source& source() const { return module_.source; }
    const Block& body() const { return module_.body; }
    /// All of them, in the order in which they start.
    const std::deque<Stmt>& statements() const { return module_.statements; }
    const std::vector<Span>& comments() const { return module_.comments; }
    int lineOf(uint32_t offset) const { return static_cast<int>(source().position(offset).line); }

    /// What a frame's span stands for. Without columns, which Python gives from 3.11 on, that is the line's one simple
    /// statement.
    Site siteOf(const retrograde::Span& span) const;
    /// The statements that have part of their text on a line, each before those within it.
    std::vector<const Stmt*> statementsOn(int line) const;
    /// The expressions of the statement that a line belongs to. For an `elif` or a decorator, only its own.
    std::vector<const Expr*> expressionsOn(int line) const;

    /// Whether the expression is a module, or a path into one such as `torch.nn.functional`.
    bool isImported(const Expr& expr) const;
    /// The name under which the file has imported `torch`; empty if it has not.
    const std::string& torchName() const { return torchName_; }

private:
    bool hasLine(int line) const { return line >= 1 && line <= static_cast<int>(source().lineCount()); }
    void noteImports(const Stmt& stmt);
    Site siteOfLine(int line) const;

    Module module_;
    /// By the offset at which they end: Python versions differ on where a call over several lines starts.
    std::vector<Site> sites_;
    std::unordered_set<std::string> imported_;
    std::string torchName_;
};

} // namespace retrograde::python
