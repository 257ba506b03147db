#pragma once

#include "views/report/contents.h"

namespace retrograde::report {

/// GitHub's limit for the body of an issue.
inline constexpr qsizetype kLongestMarkdown = 65'536;

QByteArray htmlOf(const Contents& contents, const Options& options);
QByteArray pdfOf(const Contents& contents, const Options& options);
/// At most kLongestMarkdown bytes. It names the sections that it had to leave out.
QByteArray markdownOf(const Contents& contents);

QByteArray dotOf(const graph::Scene& scene, const Text& heading);
QString mermaidOf(const graph::Scene& scene);

std::string jsonOf(const TracePtr& trace, const std::vector<Finding>& findings, const Options& options,
                   const Room& room);
std::string sarifOf(const Trace& trace, const std::vector<Finding>& findings, const Options& options);

} // namespace retrograde::report
