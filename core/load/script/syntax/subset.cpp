#include "core/load/script/syntax/subset.h"

#include "core/load/script/syntax/rejection.h"

#include <fmt/format.h>

namespace retrograde::script {
namespace {

/// Its switches name every kind, so that syntax which the parser learns is not let in unseen.
class SubsetCheck {
public:
    void check(const Expr& expr) {
        switch (expr.kind) {
        case ExprKind::BigInt:
            return refuse(expr.span, "an integer beyond 64 bits");
        case ExprKind::Imaginary:
            return refuse(expr.span, "a complex number");
        case ExprKind::Bytes:
            return refuse(expr.span, "a bytes literal");
        case ExprKind::Template:
            return refuse(expr.span, "a template string");
        case ExprKind::Set:
            return refuse(expr[0].span, "a set");
        case ExprKind::SetComprehension:
            return refuse(expr.function->result->span, "a set");
        case ExprKind::Await:
            return refuse(expr.span, "'await'");
        case ExprKind::Yield:
        case ExprKind::YieldFrom:
            return refuse(expr.span, "'yield'");
        case ExprKind::As:
            return refuse(expr.span, "'match'");
        case ExprKind::String:
            if (expr.hasSurrogate) {
                refuse(expr.span, "a surrogate in a string");
            }
            return;
        case ExprKind::ListComprehension:
        case ExprKind::DictComprehension:
        case ExprKind::Generator:
            return checkLoops(*expr.function);
        case ExprKind::None:
        case ExprKind::Ellipsis:
        case ExprKind::Bool:
        case ExprKind::Int:
        case ExprKind::Float:
        case ExprKind::FString:
        case ExprKind::Field:
        case ExprKind::Name:
        case ExprKind::Attribute:
        case ExprKind::Subscript:
        case ExprKind::Slice:
        case ExprKind::Call:
        case ExprKind::Keyword:
        case ExprKind::Starred:
        case ExprKind::DoubleStarred:
        case ExprKind::Tuple:
        case ExprKind::List:
        case ExprKind::Dict:
        case ExprKind::Pair:
        case ExprKind::Unary:
        case ExprKind::Binary:
        case ExprKind::Chain:
        case ExprKind::And:
        case ExprKind::Or:
        case ExprKind::Conditional:
        case ExprKind::Walrus:
        case ExprKind::Lambda:
            return;
        }
    }

    void check(const Stmt& stmt) {
        if (stmt.isAsync) {
            refuse(stmt.header, "'async'");
        }
        if (!stmt.typeParameters.empty()) {
            refuse(stmt.typeParameters[0].span, "a type parameter");
        }
        switch (stmt.kind) {
        case StmtKind::Match:
            return refuse(stmt.header, "'match'");
        case StmtKind::TryStar:
            return refuse(stmt.header, "'except*'");
        case StmtKind::TypeAlias:
            return refuse(stmt.header, "a 'type' statement");
        case StmtKind::Class:
            return checkBases(stmt);
        case StmtKind::Pass:
        case StmtKind::Break:
        case StmtKind::Continue:
        case StmtKind::Expression:
        case StmtKind::Assign:
        case StmtKind::Declare:
        case StmtKind::Augmented:
        case StmtKind::Delete:
        case StmtKind::Return:
        case StmtKind::Raise:
        case StmtKind::Assert:
        case StmtKind::Global:
        case StmtKind::Nonlocal:
        case StmtKind::Import:
        case StmtKind::ImportFrom:
        case StmtKind::If:
        case StmtKind::While:
        case StmtKind::For:
        case StmtKind::With:
        case StmtKind::Try:
        case StmtKind::Def:
            return;
        }
    }

    void finish() const {
        if (!construct_.empty()) {
            throw Rejection(Rejection::Reason::OutsideSubset, span_,
                            fmt::format("{} is outside the model-file subset", construct_));
        }
    }

private:
    void checkLoops(const Function& comprehension) {
        for (const Loop& loop : comprehension.loops) {
            if (loop.isAsync) {
                refuse(loop.span, "'async'");
            }
        }
    }

    void checkBases(const Stmt& stmt) {
        for (const Expr* base : stmt.bases) {
            if (base->kind == ExprKind::Keyword || base->kind == ExprKind::DoubleStarred) {
                refuse(base->span, "a keyword argument of a class");
            }
        }
    }

    void refuse(Span span, std::string_view construct) {
        if (construct_.empty() || span.begin < span_.begin) {
            span_ = span;
            construct_ = construct;
        }
    }

    Span span_;
    std::string_view construct_;
};

} // namespace

void checkSubset(const Module& module) {
    SubsetCheck subset;
    for (const Stmt& stmt : module.statements) {
        subset.check(stmt);
    }
    for (const Expr& expr : module.expressions) {
        subset.check(expr);
    }
    subset.finish();
}

} // namespace retrograde::script
