#include "views/document/theme.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

QColor mix(const QColor& from, const QColor& to, double fraction) {
    const auto part = [&](float a, float b) { return static_cast<float>(std::lerp(a, b, fraction)); };
    return QColor::fromRgbF(part(from.redF(), to.redF()), part(from.greenF(), to.greenF()),
                            part(from.blueF(), to.blueF()));
}

} // namespace

const Theme& Theme::light() {
    static const Theme theme{.isDark = false,
                             .window = 0xf1f2f4,
                             .base = 0xffffff,
                             .canvas = 0xfafbfc,
                             .text = 0x1f242b,
                             .mutedText = 0x626b77,
                             .border = 0xd3d7dd,
                             .accent = 0x1f66d0,
                             .gradientEdge = 0x6b7480,
                             .dataEdge = 0x8a93a0,
                             .savedEdge = 0x7a45c8,
                             .viewEdge = 0x0b7c84,
                             .plain = {0xffffff, 0x59626e},
                             .faded = {0xf7f8fa, 0x8f97a3},
                             .group = {0xeef1f6, 0x66748a},
                             .blue = {0xdce9fd, 0x1a58b8},
                             .green = {0xdff3e4, 0x1c7038},
                             .amber = {0xfdeec6, 0x8f5600},
                             .red = {0xfde1df, 0xbf2620},
                             .violet = {0xece3fb, 0x6c38ba},
                             .teal = {0xd7f1f2, 0x096e75},
                             .grey = {0xe8eaed, 0x626b77}};
    return theme;
}

const Theme& Theme::dark() {
    static const Theme theme{.isDark = true,
                             .window = 0x272a30,
                             .base = 0x1c1e23,
                             .canvas = 0x191b1f,
                             .text = 0xdfe2e7,
                             .mutedText = 0x979fab,
                             .border = 0x3c414a,
                             .accent = 0x6ea8fe,
                             .gradientEdge = 0x8d96a3,
                             .dataEdge = 0x737c89,
                             .savedEdge = 0xb794f6,
                             .viewEdge = 0x4fc7cf,
                             .plain = {0x262a31, 0xa3abb7},
                             .faded = {0x20242a, 0x7d8693},
                             .group = {0x232831, 0x8c9ab0},
                             .blue = {0x1e3454, 0x84b6ff},
                             .green = {0x1d3827, 0x72d08f},
                             .amber = {0x453515, 0xf2bd57},
                             .red = {0x4f2322, 0xff8e86},
                             .violet = {0x352a52, 0xc3a6fa},
                             .teal = {0x173b3e, 0x62d2d9},
                             .grey = {0x2d3138, 0x979fab}};
    return theme;
}

const Theme& Theme::of(const QPalette& palette) {
    return palette.color(QPalette::Window).lightness() < 128 ? dark() : light();
}

const Tint& Theme::tint(NodeState state) const {
    const Tint* tints[] = {&faded, &plain, &plain, &teal, &blue, &green, &grey, &red, &plain};
    return *tints[static_cast<std::size_t>(state)];
}

const Tint& Theme::tint(SlotState state) const {
    const Tint* tints[] = {&faded, &green, &red, &violet, &violet, &grey};
    return *tints[static_cast<std::size_t>(state)];
}

const Tint& Theme::tint(Role role) const {
    const Tint* tints[] = {&teal, &violet, &amber, &grey, &red};
    return *tints[static_cast<std::size_t>(role)];
}

const Tint& Theme::tint(Severity severity) const {
    const Tint* tints[] = {&red, &amber, &blue};
    return *tints[static_cast<std::size_t>(severity)];
}

QColor Theme::heat(double fraction) const {
    const double at = std::isnan(fraction) ? 1 : std::clamp(fraction, 0.0, 1.0);
    const QColor middle = isDark ? 0x6b4f14 : 0xfcd98a;
    const QColor high = isDark ? 0xa63a22 : 0xf08560;
    return at < 0.5 ? mix(plain.fill, middle, 2 * at) : mix(middle, high, 2 * at - 1);
}

QColor Theme::diverging(double fraction) const {
    const QColor negative = isDark ? 0x3f86e6 : 0x2f6fd0;
    const QColor positive = isDark ? 0xe08a2e : 0xd9730d;
    return mix(base, fraction < 0 ? negative : positive, std::min(std::abs(fraction), 1.0));
}

QPalette Theme::palette() const {
    QPalette colours(isDark ? window.lighter(120) : window.lighter(103), window);
    for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText,
                            QPalette::HighlightedText}) {
        colours.setColor(role, text);
        colours.setColor(QPalette::Disabled, role, faded.ink);
    }
    colours.setColor(QPalette::Base, base);
    colours.setColor(QPalette::AlternateBase, mix(base, window, 0.5));
    colours.setColor(QPalette::ToolTipBase, base);
    colours.setColor(QPalette::PlaceholderText, mutedText);
    colours.setColor(QPalette::Highlight, mix(base, accent, 0.28));
    colours.setColor(QPalette::Link, accent);
    colours.setColor(QPalette::LinkVisited, accent);
    colours.setColor(QPalette::Mid, border);
    return colours;
}

QString glyph(NodeState state) {
    return QChar(u"·○◔●▶✓◇✕⊘"[static_cast<std::size_t>(state)]);
}

QString glyph(SlotState state) {
    return QChar(u"·✓✕◆↻◇"[static_cast<std::size_t>(state)]);
}

QString glyph(Severity severity) {
    return QChar(u"✕▲●"[static_cast<std::size_t>(severity)]);
}

} // namespace retrograde
