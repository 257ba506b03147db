#pragma once

namespace retrograde::script {

/// Whether this thread has too little stack left to go one level deeper. The parser and the interpreter recurse over
/// the user's text, and a user may raise the limits on nesting and recursion past what the stack holds.
bool stackIsLow();

} // namespace retrograde::script
