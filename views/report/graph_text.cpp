// A scene in the graph languages of other tools, which lay it out themselves.

#include "views/graph/symbols.h"
#include "views/report/writers.h"

#include <QPen>

namespace retrograde::report {
namespace {

using graph::EdgeKind;

QStringList linesOf(const graph::Box& box) {
    const bool failed = box.look.state == NodeState::Failed;
    QStringList lines{failed ? box.title + QStringLiteral(" (failed)") : box.title};
    if (!box.detail.isEmpty()) {
        lines.append(box.detail);
    }
    if (!box.chips.isEmpty()) {
        lines.append(QStringLiteral("saves ") + box.chips.join(QStringLiteral(", ")));
    }
    for (const graph::Note& note : box.notes) {
        lines.append(note.number > 0 ? QStringLiteral("(%1) ").arg(note.number) + note.text : note.text);
    }
    return lines;
}

bool isForward(const graph::Box& box) {
    return box.kind == graph::BoxKind::Op;
}

/// Graphviz expands backslashes and decodes entities, even between quotes.
QString dotString(QString text) {
    text.replace(u'\\', QStringLiteral("\\\\")).replace(u'"', QStringLiteral("\\\""));
    text.replace(u'&', QStringLiteral("&amp;")).replace(u'\n', QStringLiteral("\\n"));
    return u'"' + text + u'"';
}

/// Graphviz never breaks a label, and would widen the picture to hold it.
QString wrapped(const Text& text) {
    constexpr qsizetype kColumns = 70;
    QString result;
    qsizetype column = 0;
    for (const Phrase& phrase : text) {
        for (const QChar character : phrase.text) {
            const bool breaks = character == u'\n' || (character == u' ' && column >= kColumns);
            result += breaks ? u'\n' : character;
            column = breaks ? 0 : column + 1;
        }
    }
    return result;
}

/// Mermaid reads HTML, Markdown and its own syntax in a label, so all punctuation goes in as character codes.
QString mermaidText(const QString& text) {
    QString result;
    for (const QChar character : text) {
        const bool safe =
            character.unicode() > 127 || character.isLetterOrNumber() || QStringView(u" .,").contains(character);
        result += safe ? QString(character) : QStringLiteral("#%1;").arg(int{character.unicode()});
    }
    return result;
}

} // namespace

QByteArray dotOf(const graph::Scene& scene, const Text& heading) {
    const Theme& theme = Theme::light();
    QString dot = QStringLiteral("digraph autograd {\n"
                                 "    graph [label=%1, labelloc=t, fontname=\"sans-serif\", fontsize=12];\n"
                                 "    node [shape=box, fontname=\"sans-serif\", fontsize=11, fillcolor=white];\n"
                                 "    edge [fontname=\"sans-serif\", fontsize=9];\n")
                      .arg(dotString(wrapped(heading)));
    for (int index = 0; index < std::ssize(scene.boxes); ++index) {
        const graph::Box& box = scene.boxes[index];
        dot += QStringLiteral("    n%1 [label=%2, style=\"%3\"")
                   .arg(QString::number(index), dotString(linesOf(box).join(u'\n')),
                        isForward(box) ? QStringLiteral("filled,rounded") : QStringLiteral("filled"));
        if (index == scene.focus) {
            dot += QStringLiteral(", penwidth=2.5, color=\"%1\", fillcolor=\"%2\"")
                       .arg(theme.red.ink.name(), theme.red.fill.name());
        }
        dot += QStringLiteral("];\n");
    }
    for (const graph::Edge& edge : scene.edges) {
        const bool isPlain = edge.kind == EdgeKind::Gradient || edge.kind == EdgeKind::Data;
        // Earlier boxes go above later ones, whichever way the arrow points.
        dot += QStringLiteral("    n%1 -> n%2 [color=\"%3\"")
                   .arg(std::min(edge.from, edge.to))
                   .arg(std::max(edge.from, edge.to))
                   .arg(graph::penOf(edge.kind, theme).color().name());
        dot += edge.from > edge.to ? QStringLiteral(", dir=back") : QString();
        if (!isPlain) {
            dot += QStringLiteral(", style=%1, label=%2")
                       .arg(edge.kind == EdgeKind::Cause ? QStringLiteral("bold") : QStringLiteral("dashed"),
                            dotString(edge.label.isEmpty() ? nameOf(edge.kind) : edge.label));
        }
        dot += QStringLiteral("];\n");
    }
    return (dot + QStringLiteral("}\n")).toUtf8();
}

QString mermaidOf(const graph::Scene& scene) {
    QString text = QStringLiteral("flowchart TB\n");
    for (int index = 0; index < std::ssize(scene.boxes); ++index) {
        QStringList lines = linesOf(scene.boxes[index]);
        for (QString& line : lines) {
            line = mermaidText(line);
        }
        const QString shape =
            isForward(scene.boxes[index]) ? QStringLiteral("  n%1(\"%2\")\n") : QStringLiteral("  n%1[\"%2\"]\n");
        text += shape.arg(QString::number(index), lines.join(QStringLiteral("<br>")));
    }
    for (const graph::Edge& edge : scene.edges) {
        const bool isPlain = edge.kind == EdgeKind::Gradient || edge.kind == EdgeKind::Data;
        const QString labelled = edge.kind == EdgeKind::Cause ? QStringLiteral("==>|%1|") : QStringLiteral("-.->|%1|");
        const QString arrow = isPlain ? QStringLiteral("-->") : labelled.arg(nameOf(edge.kind));
        text += QStringLiteral("  n%1 %2 n%3\n").arg(edge.from).arg(arrow).arg(edge.to);
    }
    if (scene.focus >= 0) {
        text += QStringLiteral("  style n%1 stroke:#c62828,stroke-width:3px\n").arg(scene.focus);
    }
    return text;
}

} // namespace retrograde::report
