#pragma once

#include "core/analysis/findings/finding.h"
#include "core/analysis/inspection/op_summary.h"
#include "core/layout/geometry.h"
#include "core/trace/state.h"
#include "views/graph/grid_index.h"

#include <QStringList>

namespace retrograde::layout {
class Layouter;
struct Options;
} // namespace retrograde::layout

namespace retrograde::graph {

enum class BoxKind : std::uint8_t { Node, Op, Call, Group };

enum class EdgeKind : std::uint8_t { Gradient, Data, Saved, View, Nested, Cause, Cut };

/// What changes about a box from step to step. It never changes the box's size.
struct Look {
    NodeState state = NodeState::Idle;
    bool hasBreakpoint = false;
    /// Bit i is set if chip i is released, or overwritten.
    std::uint8_t released = 0;
    std::uint8_t overwritten = 0;
    /// From 0 to 1, or negative for no colour.
    float heat = -1;
    /// Both ends of the scale stand out, and 0.5 is ordinary.
    bool isTwoSided = false;
    /// The figure that the heat stands for.
    QString figure;

    friend bool operator==(const Look&, const Look&) = default;
};

/// A line at the foot of a box, such as a step of a finding's story.
struct Note {
    /// Shown in a badge. Zero for no badge, as on a line that continues the one above.
    int number = 0;
    Role role = Role::Context;
    QString text;
};

struct Box {
    BoxKind kind = BoxKind::Node;
    QString title;
    QString detail;
    /// Names of saved slots.
    QStringList chips;
    std::vector<Note> notes;
    OpFamily family = OpFamily::Other;
    /// Colours the box while it has no state to show.
    std::optional<Role> accent;
    Look look;
    /// As in layout::Box.
    int column = 0;
    bool besidePrevious = false;
    bool startsRow = false;
};

struct Edge {
    int from = 0;
    int to = 0;
    EdgeKind kind = EdgeKind::Gradient;
    QString label;
    /// The views that are folded into it.
    QString through;
};

/// A frame round the boxes [first, end). Frames are sorted by first box, the outer ones first.
struct GroupFrame {
    int first = 0;
    int end = 0;
    QString title;
    /// A module's class.
    QString kind;

    QString heading() const { return kind.isEmpty() ? title : title + QStringLiteral(" · ") + kind; }
};

/// A picture as a plain value. Every string in it is plain text.
struct Scene {
    std::vector<Box> boxes;
    std::vector<Edge> edges;
    std::vector<GroupFrame> frames;
    /// Headings of the left column, the gutter and the right column, if there are two columns.
    QStringList headings;
    /// The box to look at first, or -1.
    int focus = -1;

    /// Filled by arrange().
    layout::Layout layout;
    GridIndex boxIndex;
    GridIndex edgeIndex;
    GridIndex frameIndex;

    QRectF bounds() const;
    QRectF boxRect(int box) const;
    QRectF frameRect(int frame) const;
    /// -1 if there is none.
    int boxAt(QPointF point) const;
    int frameTitleAt(QPointF point) const;
};

/// Measures, lays out and indexes a scene. False if cancelled. Any thread may call it once a QGuiApplication exists.
bool arrange(Scene& scene, layout::Layouter& layouter, const layout::Options& options);
void arrange(Scene& scene);

QString nameOf(NodeState state);
QString nameOf(EdgeKind kind);
QString nameOf(OpFamily family);

} // namespace retrograde::graph
