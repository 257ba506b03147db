#include "core/load/script/model_file.h"

#include "core/load/input_error.h"
#include "core/load/script/syntax/compile.h"
#include "core/load/script/torch/bridge.h"
#include "core/python/text.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

/// The path as one word of a shell command.
std::string quoted(const std::string& path) {
    if (path.find_first_of(" \t\n\"'\\$`&|;<>()*?[]{}#~!") == std::string::npos) {
        return path;
    }
    std::string word = "'";
    for (const char c : path) {
        word += c == '\'' ? "'\\''" : std::string(1, c);
    }
    return word + "'";
}

InputError asInputError(const script::Rejection& rejection, const python::Source& source, const std::string& path) {
    using Reason = script::Rejection::Reason;
    std::string reason = rejection.what();
    InputError::Remedy remedy = InputError::Remedy::None;
    if (rejection.reason == Reason::Syntax) {
        reason = "syntax error: " + reason;
    } else if (rejection.reason == Reason::OutsideSubset) {
        reason += fmt::format("; to run the script under your own PyTorch, use: retrograde record {}", quoted(path));
        remedy = InputError::Remedy::Record;
    } else if (rejection.limit == Limit::TensorBytes) {
        remedy = InputError::Remedy::ShapesOnly;
    }
    // Editors count characters, and do not count a byte order mark.
    const python::Position position = source.position(rejection.span.begin);
    std::string_view before = source.text({rejection.span.begin - (position.column - 1), rejection.span.begin});
    if (before.starts_with("\xEF\xBB\xBF")) {
        before.remove_prefix(3);
    }
    InputError error(path, static_cast<int>(position.line), static_cast<int>(python::characterCount(before)) + 1,
                     reason, remedy);
    error.limit = rejection.limit;
    return error;
}

} // namespace

std::shared_ptr<Trace> runModelFile(const std::string& path, const std::string& text, const RunOptions& options) {
    // Spans are 32 bits wide, whatever the flag says.
    const std::int64_t maxBytes = std::min<std::int64_t>(options.limits.fileBytes, INT32_MAX);
    if (std::ssize(text) > maxBytes) {
        throw InputError(
            path, LimitExceeded(
                      Limit::FileBytes,
                      fmt::format("the model file is larger than the limit of {} bytes; raise it with --max-file-size",
                                  maxBytes)));
    }
    script::Module module(text);
    try {
        script::compile(module, static_cast<int>(std::min<std::int64_t>(options.limits.nesting, INT32_MAX)));
        return script::Bridge(path, module, options).run();
    } catch (const script::Rejection& rejection) {
        throw asInputError(rejection, module.source, path);
    }
}

} // namespace retrograde
