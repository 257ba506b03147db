#pragma once

// Describes our tree in the terms of Python's `ast` module, line for line as describe_trees.py does.

#include "core/python/walk.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

namespace retrograde::python {

class TreeDescription {
public:
    static std::vector<std::string> describe(const Module& module) {
        TreeDescription description(module);
        for (const Stmt& stmt : module.statements) {
            description.add(stmt);
        }
        std::ranges::sort(description.rows_);
        return std::move(description.rows_);
    }

private:
    explicit TreeDescription(const Module& module) : source_(module.source) {}

    void addRow(Span span, bool hasPlace, std::string_view text) {
        const Position begin = source_.position(span.begin);
        const Position end = source_.position(span.end);
        const std::string place = fmt::format("{}:{}-{}:{}", begin.line, begin.column - 1, end.line, end.column - 1);
        rows_.push_back(fmt::format("{} {}", hasPlace ? place : "-", text.substr(0, text.find_last_not_of(' ') + 1)));
    }

    void add(const Stmt& stmt) {
        addRow({stmt.header.begin, stmt.span.end}, true, (stmt.isAsync ? "Async" : "") + textOf(stmt));
        for (const Expr* child : childrenOf(stmt)) {
            const bool isTarget = std::ranges::count(stmt.targets, child) > 0;
            const bool isClauseTarget = std::ranges::count(stmt.clauses, child, &Clause::target) > 0;
            const bool listsDeleted = stmt.kind == StmtKind::Delete && child->kind == ExprKind::Tuple &&
                                      !child->operands.empty() && child->span.begin == (*child)[0].outer.begin;
            if (stmt.kind == StmtKind::Match && isClauseTarget) {
                addPattern(*child);
            } else if (listsDeleted) {
                addChildren(*child, true);
            } else if (!isOnlyAName(stmt.kind, isTarget, isClauseTarget)) {
                add(*child, true);
            }
        }
    }

    static bool isOnlyAName(StmtKind kind, bool isTarget, bool isClauseTarget) {
        if (kind == StmtKind::Def || kind == StmtKind::Class || kind == StmtKind::Global ||
            kind == StmtKind::Nonlocal) {
            return isTarget;
        }
        if (kind == StmtKind::Try || kind == StmtKind::TryStar) {
            return isClauseTarget;
        }
        return kind == StmtKind::Import || kind == StmtKind::ImportFrom;
    }

    void add(const Expr& expr, bool hasPlace) {
        if (!isImplied(expr)) {
            addRow(expr.span, hasPlace && expr.kind != ExprKind::Generator, textOf(expr));
        }
        addChildren(expr, hasPlace && expr.kind != ExprKind::FString);
    }

    void addChildren(const Expr& expr, bool hasPlace) {
        for (const Expr* child : childrenOf(expr)) {
            add(*child, hasPlace);
        }
    }

    void addPattern(const Expr& expr) {
        const bool isChoice = expr.kind == ExprKind::Binary && expr.op == Operator::BitOr;
        const bool labelsItem = expr.kind == ExprKind::Pair || expr.kind == ExprKind::Keyword;
        if (labelsItem) {
            return addPattern(*expr.operands.back());
        }
        if (expr.kind != ExprKind::DoubleStarred && !(isChoice && continuesParent(expr))) {
            addRow(expr.span, true, "Pattern");
        }
        if (expr.kind == ExprKind::As) {
            addPattern(expr[0]);
        } else if (isChoice || expr.kind == ExprKind::Tuple || expr.kind == ExprKind::List ||
                   expr.kind == ExprKind::Dict || expr.kind == ExprKind::Call) {
            for (size_t item = expr.kind == ExprKind::Call ? 1 : 0; item < expr.operands.size(); ++item) {
                addPattern(expr[item]);
            }
        }
    }

    /// The `a or b` of `a or b or c`.
    static bool continuesParent(const Expr& expr) {
        const Expr* parent = expr.parent;
        return parent != nullptr && parent->kind == expr.kind && parent->op == expr.op &&
               parent->operands[0] == &expr && expr.outer == expr.span;
    }

    /// Whether Python's tree says the same without a node of its own.
    static bool isImplied(const Expr& expr) {
        const ExprKind parent = expr.parent != nullptr ? expr.parent->kind : ExprKind::None;
        if (expr.kind == ExprKind::And || expr.kind == ExprKind::Or) {
            return continuesParent(expr);
        }
        const bool isEmptyPart = parent == ExprKind::FString && expr.kind == ExprKind::String && expr.text.empty();
        return expr.kind == ExprKind::Pair || parent == ExprKind::Dict || parent == ExprKind::Chain || isEmptyPart;
    }

    static std::string parametersOf(const Function& function) {
        static constexpr std::array kMarks{"", "*", "=", "**"};
        std::vector<std::string> names;
        for (const Parameter& parameter : function.parameters) {
            names.push_back((parameter.isPositionalOnly ? "/" : kMarks[static_cast<size_t>(parameter.kind)]) +
                            parameter.name);
        }
        return fmt::to_string(fmt::join(names, ","));
    }

    static std::string importsOf(const Stmt& stmt) {
        std::vector<std::string> names;
        for (const Clause& clause : stmt.clauses) {
            names.push_back(clause.test->text + (clause.hasAlias ? " as " + clause.target->text : ""));
        }
        return fmt::to_string(fmt::join(names, ","));
    }

    static std::string textOf(const Stmt& stmt) {
        switch (stmt.kind) {
        case StmtKind::Pass:
            return "Pass";
        case StmtKind::Break:
            return "Break";
        case StmtKind::Continue:
            return "Continue";
        case StmtKind::Expression:
            return "Expr";
        case StmtKind::Assign:
        case StmtKind::Declare:
            return stmt.annotation != nullptr ? "AnnAssign" : "Assign";
        case StmtKind::Augmented:
            return fmt::format("AugAssign {}", spelling(stmt.op));
        case StmtKind::Delete:
            return "Delete";
        case StmtKind::Return:
            return "Return";
        case StmtKind::Raise:
            return "Raise";
        case StmtKind::Assert:
            return "Assert";
        case StmtKind::Global:
            return "Global";
        case StmtKind::Nonlocal:
            return "Nonlocal";
        case StmtKind::Import:
            return "Import " + importsOf(stmt);
        case StmtKind::ImportFrom:
            return "ImportFrom " + importsOf(stmt);
        case StmtKind::TypeAlias:
            return "TypeAlias";
        case StmtKind::If:
            return "If";
        case StmtKind::While:
            return "While";
        case StmtKind::For:
            return "For";
        case StmtKind::With:
            return "With";
        case StmtKind::Try:
            return "Try";
        case StmtKind::TryStar:
            return "TryStar";
        case StmtKind::Match:
            return "Match";
        case StmtKind::Def:
            return "FunctionDef " + parametersOf(*stmt.function);
        case StmtKind::Class:
            return "ClassDef";
        }
        return {};
    }

    static std::string hexOf(std::string_view text) {
        std::string digits;
        for (const unsigned char byte : text) {
            digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
        }
        return digits;
    }

    static std::string linksOf(const Expr& chain) {
        std::vector<std::string_view> spellings;
        for (const Expr* link : chain.operands) {
            spellings.push_back(spelling(link->op));
        }
        return fmt::to_string(fmt::join(spellings, ","));
    }

    static std::string textOf(const Expr& expr) {
        const auto bound = [&](size_t index) { return expr.operands[index] != nullptr ? 'x' : '-'; };
        switch (expr.kind) {
        case ExprKind::None:
            return "Constant None";
        case ExprKind::Ellipsis:
            return "Constant Ellipsis";
        case ExprKind::Bool:
            return expr.integer != 0 ? "Constant True" : "Constant False";
        case ExprKind::Int:
            return fmt::format("Constant {}", expr.integer);
        case ExprKind::BigInt:
            return "Constant big";
        case ExprKind::Float:
            return fmt::format("Constant float {:016x}", std::bit_cast<uint64_t>(expr.real));
        case ExprKind::Imaginary:
            return fmt::format("Constant complex {:016x}", std::bit_cast<uint64_t>(expr.real));
        case ExprKind::String:
            return "Constant str " + hexOf(expr.text);
        case ExprKind::Bytes:
            return "Constant bytes";
        case ExprKind::FString:
            return "JoinedStr";
        case ExprKind::Template:
            return "TemplateStr";
        case ExprKind::Field:
            return fmt::format("FormattedValue {}", expr.integer != 0 ? static_cast<char>(expr.integer) : ' ');
        case ExprKind::Name:
            return "Name " + expr.text;
        case ExprKind::Attribute:
            return "Attribute " + expr.text;
        case ExprKind::Subscript:
            return "Subscript";
        case ExprKind::Slice:
            return fmt::format("Slice {}{}{}", bound(0), bound(1), bound(2));
        case ExprKind::Call:
            return "Call";
        case ExprKind::Keyword:
        case ExprKind::DoubleStarred:
            return "keyword " + expr.text;
        case ExprKind::Starred:
            return "Starred";
        case ExprKind::Tuple:
            return "Tuple";
        case ExprKind::List:
            return "List";
        case ExprKind::Set:
            return "Set";
        case ExprKind::Dict:
            return "Dict";
        case ExprKind::Unary:
            return fmt::format("UnaryOp {}", spelling(expr.op));
        case ExprKind::Binary:
            return fmt::format("{} {}", expr.op >= Operator::Equal ? "Compare" : "BinOp", spelling(expr.op));
        case ExprKind::Chain:
            return "Compare " + linksOf(expr);
        case ExprKind::And:
            return "BoolOp and";
        case ExprKind::Or:
            return "BoolOp or";
        case ExprKind::Conditional:
            return "IfExp";
        case ExprKind::Walrus:
            return "NamedExpr";
        case ExprKind::Await:
            return "Await";
        case ExprKind::Yield:
            return "Yield";
        case ExprKind::YieldFrom:
            return "YieldFrom";
        case ExprKind::Lambda:
            return "Lambda " + parametersOf(*expr.function);
        case ExprKind::ListComprehension:
            return "ListComp";
        case ExprKind::SetComprehension:
            return "SetComp";
        case ExprKind::DictComprehension:
            return "DictComp";
        case ExprKind::Generator:
            return "GeneratorExp";
        case ExprKind::Pair:
        case ExprKind::As:
            break;
        }
        return {};
    }

    const Source& source_;
    std::vector<std::string> rows_;
};

} // namespace retrograde::python
