#include "core/python/source.h"

#include <utf8.h>

#include <algorithm>

namespace retrograde::python {

Source::Source(std::string text) : text_(std::move(text)), code_(text_), lineStarts_{0} {
    for (uint32_t at = 0; at < text_.size(); ++at) {
        if (text_[at] == '\n' || (text_[at] == '\r' && text_[at + 1] != '\n')) {
            lineStarts_.push_back(at + 1);
        }
    }
    if (text_.starts_with("\xEF\xBB\xBF")) {
        blank(0, 3);
    }
}

Position Source::position(uint32_t offset) const {
    const auto next = std::upper_bound(lineStarts_.begin(), lineStarts_.end(), offset);
    return {static_cast<uint32_t>(next - lineStarts_.begin()), offset - *(next - 1) + 1};
}

Span Source::line(uint32_t number) const {
    Span span{lineStarts_[number - 1],
              number < lineCount() ? lineStarts_[number] : static_cast<uint32_t>(text_.size())};
    while (span.end > span.begin && (text_[span.end - 1] == '\n' || text_[span.end - 1] == '\r')) {
        --span.end;
    }
    return span;
}

std::string_view Source::newline() const {
    return lineCount() > 1 ? text({line(1).end, lineStarts_[1]}) : "\n";
}

void Source::checkEncoding() const {
    const size_t invalid = std::min(utf8::find_invalid(std::string_view(text_)), text_.find(kFiller));
    if (invalid != std::string::npos) {
        const auto at = static_cast<uint32_t>(invalid);
        throw ParseError({at, at + 1}, "this is not UTF-8 text; save the model file as UTF-8");
    }
}

} // namespace retrograde::python
