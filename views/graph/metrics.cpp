#include "views/graph/metrics.h"

#include <algorithm>
#include <cmath>

namespace retrograde::graph {
namespace {

QFont scalableFont(int pixels, QFont::Weight weight) {
    QFont font;
    font.setPixelSize(pixels);
    font.setWeight(weight);
    font.setKerning(false);
    font.setHintingPreference(QFont::PreferVerticalHinting);
    return font;
}

} // namespace

Typeface::Typeface(int pixels, QFont::Weight weight) : font_(scalableFont(pixels, weight)), metrics_(font_) {}

double Typeface::widthOf(const QString& text) const {
    double width = 0;
    for (const QChar character : text) {
        if (character.unicode() >= advances_.size()) {
            return metrics_.horizontalAdvance(text);
        }
        float& advance = advances_[character.unicode()];
        if (advance == 0) {
            advance = static_cast<float>(metrics_.horizontalAdvance(character));
        }
        width += advance;
    }
    return width;
}

QString Typeface::fit(const QString& text, double width) const {
    return widthOf(text) <= width + 1 ? text : metrics_.elidedText(text, Qt::ElideMiddle, width);
}

QSizeF Metrics::sizeOf(const Box& box) const {
    double width = std::max(title.widthOf(box.title), detail.widthOf(box.detail));
    double height = 2 * kVerticalPadding + kTitleHeight + (box.detail.isEmpty() ? 0 : kDetailHeight);
    if (!box.chips.isEmpty()) {
        double chips = -kChipGap;
        for (const QString& chip : box.chips) {
            chips += chipWidth(chip) + kChipGap;
        }
        width = std::max(width, chips);
        height += kChipsHeight;
    }
    for (const Note& note : box.notes) {
        width = std::max(width, detail.widthOf(note.text));
        height += heightOf(note);
    }
    // Coarse widths make like pieces equal, for the layout's cache.
    constexpr double kStep = 16;
    return {std::min(kWidestBox, std::ceil((width + kGlyphWidth + 2 * kPadding) / kStep) * kStep), height};
}

double Metrics::frameTitleWidth(const QString& text) const {
    return std::min(kWidestBox, detail.widthOf(text) + kGlyphWidth + kPadding);
}

} // namespace retrograde::graph
