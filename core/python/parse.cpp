#include "core/python/parse.h"

#include "core/python/lexer/lexer.h"
#include "core/python/parser/parser.h"
#include "core/python/walk.h"

namespace retrograde::python {
namespace {

void readCode(Module& module, int maxNesting) {
    module.comments.clear();
    module.expressions.clear();
    module.statements.clear();
    module.functions.clear();
    module.body = Parser(module, Lexer(module.source, module.comments).run(), maxNesting).file();
}

void linkToParents(Module& module) {
    for (const Expr& expr : module.expressions) {
        for (Expr* child : childrenOf(expr)) {
            child->parent = &expr;
        }
    }
    for (Stmt* stmt : module.body) {
        stmt->block = &module.body;
    }
    // The store holds a statement before those within it.
    for (const Stmt& outer : module.statements) {
        const bool opensScope = outer.function != nullptr;
        for (const Block* block : blocksOf(outer)) {
            for (Stmt* stmt : *block) {
                stmt->block = block;
                stmt->parent = opensScope ? nullptr : &outer;
                stmt->scope = opensScope ? outer.function : outer.scope;
            }
        }
    }
}

} // namespace

void parse(Module& module, int maxNesting) {
    module.source.checkEncoding();
    try {
        readCode(module, maxNesting);
    } catch (const ParseError&) {
        if (!module.source.blankPastedText()) {
            throw;
        }
        readCode(module, maxNesting);
    }
    linkToParents(module);
}

} // namespace retrograde::python
