#include "views/panels/source/frames.h"

#include "core/analysis/findings/location.h"
#include "views/panels/common/text.h"

#include <QFileInfo>

namespace retrograde {

QString frameText(const Sources& sources, StackId id) {
    const Frame& frame = sources.frame(id);
    QString text =
        QFileInfo(toQString(sources.file(frame.file).path())).fileName() + u':' + QString::number(frame.span.line);
    if (!frame.function.empty() && frame.function != "<module>") {
        text += QStringLiteral(" in ") + toQString(frame.function.str());
    }
    return text;
}

StackId frameToShow(const Trace& trace, StackId stack) {
    const Sources& sources = trace.sources();
    const FileId file = locateCode(trace, stack).file;
    for (StackId frame = stack; file && frame; frame = sources.frame(frame).caller) {
        if (sources.frame(frame).file == file) {
            return frame;
        }
    }
    return sources.userFrame(stack);
}

QString sourceOnDisk(const SourceFile& file) {
    constexpr qint64 kLargestSource = 4 << 20;
    const QFileInfo found(QFileInfo(toQString(file.path())).canonicalFilePath());
    return found.isFile() && found.suffix() == u"py" && found.size() <= kLargestSource ? found.filePath() : QString();
}

} // namespace retrograde
