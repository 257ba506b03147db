#include "core/analysis/fixes/patches/modes.h"

namespace retrograde::fixes {
namespace {

bool switchesTo(const Expr* manager, Mode mode) {
    const Expr& callee = manager->kind == ExprKind::Call ? (*manager)[0] : *manager;
    return callee.lastName() == "inference_mode" ||
           (mode == Mode::NoGrad && callee.lastNameIsAnyOf({"no_grad", "set_grad_enabled"}));
}

ModeSwitch switchAround(const Stmt& inner, Mode mode) {
    for (const Stmt* stmt = inner.parent; stmt != nullptr; stmt = stmt->parent) {
        for (const python::Clause& clause : stmt->clauses) {
            if (stmt->kind == StmtKind::With && switchesTo(clause.test, mode)) {
                return {clause.test};
            }
        }
    }
    if (inner.scope != nullptr) {
        for (const Expr* decorator : inner.scope->decorators) {
            if (switchesTo(decorator, mode)) {
                return {decorator, true};
            }
        }
    }
    return {};
}

} // namespace

ModeSwitch findModeSwitch(const Trace& trace, StackId stack, Mode mode) {
    const Sources& sources = trace.sources();
    for (const StackId frame : sources.unwind(stack)) {
        const FileId file = sources.frame(frame).file;
        if (!file || !sources.file(file).isUser()) {
            continue;
        }
        const SourceMap map(sources, file);
        const Site site = map.find(frame);
        if (ModeSwitch found = site ? switchAround(*site.stmt, mode) : ModeSwitch()) {
            found.frame = frame;
            found.place = locate(trace, frame);
            found.place.span = {.line = map.file().lineOf(found.manager->span.begin)};
            return found;
        }
    }
    return {};
}

} // namespace retrograde::fixes
