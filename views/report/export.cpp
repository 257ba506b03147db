#include "views/report/export.h"

#include "core/analysis/findings/wording.h"
#include "core/load/input_error.h"
#include "views/report/sheet.h"
#include "views/report/writers.h"

#include <QFileInfo>

#include <array>

namespace retrograde::report {
namespace {

constexpr std::array kFormats{
    FormatName{Format::Html, "html", "Web page", FileType::Html},
    FormatName{Format::Markdown, "md", "Markdown for an issue", FileType::Markdown},
    FormatName{Format::Pdf, "pdf", "PDF document", FileType::Pdf},
    FormatName{Format::Json, "json", "JSON", FileType::Json},
    FormatName{Format::Sarif, "sarif", "SARIF log", FileType::Sarif},
    FormatName{Format::Svg, "svg", "Graph as SVG", FileType::Svg},
    FormatName{Format::Png, "png", "Graph as PNG", FileType::Png},
    FormatName{Format::Dot, "dot", "Graph for Graphviz", FileType::Dot},
};

/// A page that pans and scrolls, or a program, can take more than a sheet of paper or an issue.
constexpr Room kAmpleRoom{.boxes = 40, .steps = 200, .storageEvents = 50, .modules = 60};
constexpr Room kTightRoom{.boxes = 14, .steps = 16, .storageEvents = 16, .modules = 16};
constexpr std::size_t kBoxesInPicture = 20;
constexpr std::size_t kGapsInPicture = 3;

QByteArray pictureOf(const Trace& trace, const std::vector<Finding>& findings, Format format, const Options& options) {
    const Quoter quoter(trace, options.redact);
    const Finding* finding = options.pictured < findings.size() ? &findings[options.pictured] : nullptr;
    Neighbourhood part = neighbourhoodOf(trace, finding, quoter, kBoxesInPicture);
    const Coverage coverage = coverageOf(trace);
    Text heading =
        quoter.prose(finding != nullptr ? finding->message : Message::prose(summarize(findings, coverage)).sentence());
    for (const Coverage::Gap& gap : std::span(coverage.gaps).first(std::min(coverage.gaps.size(), kGapsInPicture))) {
        const Text sentence = quoter.prose("\n" + gap.sentence);
        heading.insert(heading.end(), sentence.begin(), sentence.end());
    }
    if (coverage.gaps.size() > kGapsInPicture) {
        heading.push_back({QStringLiteral("\nA full report lists more that was not examined.")});
    }
    heading.push_back({u'\n' + part.caption});
    if (format == Format::Dot) {
        return dotOf(part.scene, heading);
    }
    const Sheet sheet(std::move(part.scene), heading, options);
    return format == Format::Png ? sheet.png() : sheet.svg().toUtf8();
}

} // namespace

std::span<const FormatName> formats() {
    return kFormats;
}

std::optional<Format> formatOf(const std::string& path) {
    const std::string extension = QFileInfo(QString::fromStdString(path)).suffix().toLower().toStdString();
    for (const FormatName& name : kFormats) {
        if (name.extension == extension) {
            return name.format;
        }
    }
    return {};
}

OutputFile outputFor(const std::string& path, const std::string& input) {
    std::string known;
    for (const FormatName& name : kFormats) {
        if (name.format == formatOf(path)) {
            return {path, name.type, {input}};
        }
        known += &name == &kFormats.back() ? " or ." : ", .";
        known += name.extension;
    }
    throw InputError(path, "the extension picks the format of a report, and must be " + known.substr(2));
}

std::string render(const TracePtr& trace, const std::vector<Finding>& findings, Format format, const Options& options) {
    switch (format) {
    case Format::Html:
        return htmlOf(gatherContents(trace, findings, options, kAmpleRoom), options).toStdString();
    case Format::Markdown:
        return markdownOf(gatherContents(trace, findings, options, kTightRoom)).toStdString();
    case Format::Pdf:
        return pdfOf(gatherContents(trace, findings, options, kTightRoom), options).toStdString();
    case Format::Json:
        return jsonOf(trace, findings, options, kAmpleRoom);
    case Format::Sarif:
        return sarifOf(*trace, findings, options);
    case Format::Svg:
    case Format::Png:
    case Format::Dot:
        break;
    }
    return pictureOf(*trace, findings, format, options).toStdString();
}

void writeReport(const TracePtr& trace, const std::vector<Finding>& findings, const std::string& path,
                 const Options& options) {
    const OutputFile output = outputFor(path, trace->path);
    output.write(*trace, render(trace, findings, *formatOf(path), options));
}

} // namespace retrograde::report
