#include "core/load/script/syntax/compile.h"

#include "core/load/script/syntax/rejection.h"
#include "core/load/script/syntax/resolver.h"
#include "core/load/script/syntax/subset.h"
#include "core/python/parse.h"

namespace retrograde::script {

void compile(Module& module, int maxNesting) {
    try {
        python::parse(module, maxNesting);
        checkSubset(module);
        resolveNames(module);
    } catch (const python::ParseError& error) {
        if (error.reason == python::ParseError::Reason::TooDeep) {
            throw Rejection(Limit::Nesting, error.span, error.what());
        }
        throw Rejection(Rejection::Reason::Syntax, error.span, error.what());
    }
}

} // namespace retrograde::script
