#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/state.h"

#include <QColor>
#include <QPalette>
#include <QString>

namespace retrograde {

/// A pale fill, and a strong colour for outlines, marks and text on that fill or on the background.
struct Tint {
    QColor fill;
    QColor ink;
};

/// Every colour that carries meaning. A widget asks `Theme::of(palette())` as it paints, and so
/// follows the application's palette; it drops any cached picture on QEvent::PaletteChange.
struct Theme {
    static const Theme& light();
    static const Theme& dark();
    static const Theme& of(const QPalette& palette);

    const Tint& tint(NodeState state) const;
    const Tint& tint(SlotState state) const;
    const Tint& tint(Role role) const;
    const Tint& tint(Severity severity) const;
    /// From low (0) to high (1).
    QColor heat(double fraction) const;
    /// From most negative (-1) through the background (0) to most positive (1).
    QColor diverging(double fraction) const;
    QPalette palette() const;

    bool isDark = false;
    /// Behind panels; behind text and tables; behind the graph.
    QColor window, base, canvas;
    QColor text, mutedText, border, accent;
    /// Saved-tensor edges are also dashed and view edges dotted.
    QColor gradientEdge, dataEdge, savedEdge, viewEdge;
    /// A node in no particular state; something that does not exist at this step; a module or loop.
    Tint plain, faded, group;
    Tint blue, green, amber, red, violet, teal, grey;
};

/// One character for each state, so that none is told by colour alone.
QString glyph(NodeState state);
QString glyph(SlotState state);
QString glyph(Severity severity);

} // namespace retrograde
