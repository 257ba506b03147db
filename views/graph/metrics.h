#pragma once

#include "views/graph/scene.h"

#include <QFont>
#include <QFontMetricsF>

#include <array>

namespace retrograde::graph {

/// A font whose widths scale with the zoom, and a fast way to measure a hundred thousand labels in it.
class Typeface {
public:
    Typeface(int pixels, QFont::Weight weight);

    const QFont& font() const { return font_; }
    double widthOf(const QString& text) const;
    /// The text, shortened in the middle if it is wider than `width`.
    QString fit(const QString& text, double width) const;

private:
    QFont font_;
    QFontMetricsF metrics_;
    mutable std::array<float, 256> advances_{};
};

/// The measures of a box, shared by the layout and the painter. For one thread.
struct Metrics {
    static constexpr double kPadding = 8;
    static constexpr double kGlyphWidth = 19;
    static constexpr double kTitleHeight = 18;
    static constexpr double kDetailHeight = 15;
    static constexpr double kChipsHeight = 19;
    static constexpr double kVerticalPadding = 5;
    static constexpr double kChipPadding = 5;
    static constexpr double kChipGap = 3;
    static constexpr double kHeadingHeight = 22;
    static constexpr double kWidestBox = 304;

    Typeface title{13, QFont::DemiBold};
    Typeface detail{11, QFont::Normal};
    Typeface symbol{13, QFont::Normal};
    Typeface small{10, QFont::Normal};
    Typeface badge{10, QFont::Bold};

    static double heightOf(const Note& note) { return note.number > 0 ? 20 : kDetailHeight; }
    QSizeF sizeOf(const Box& box) const;
    double chipWidth(const QString& chip) const { return small.widthOf(chip) + 2 * kChipPadding; }
    double frameTitleWidth(const QString& text) const;
};

} // namespace retrograde::graph
