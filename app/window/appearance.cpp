#include "app/window/appearance.h"

#include "views/document/theme.h"

#include <QApplication>
#include <QIconEngine>
#include <QPainter>
#include <QPixmapCache>
#include <QProxyStyle>
#include <QStyleOption>
#include <QSvgRenderer>
#include <QToolTip>

namespace retrograde {
namespace {

class TintedIconEngine : public QIconEngine {
public:
    TintedIconEngine(QString path, bool mirrored) : path_(std::move(path)), mirrored_(mirrored) {}

    QIconEngine* clone() const override { return new TintedIconEngine(path_, mirrored_); }

    void paint(QPainter* painter, const QRect& rect, QIcon::Mode mode, QIcon::State state) override {
        painter->drawPixmap(rect, pixmap(rect.size() * painter->device()->devicePixelRatio(), mode, state));
    }

    QPixmap pixmap(const QSize& size, QIcon::Mode mode, QIcon::State /*state*/) override {
        const QColor colour = QApplication::palette().color(
            mode == QIcon::Disabled ? QPalette::Disabled : QPalette::Active, QPalette::Text);
        const QString key = path_ + colour.name() + QString::number(mirrored_ ? -size.width() : size.width());
        QPixmap picture;
        if (!QPixmapCache::find(key, &picture)) {
            QImage image(size, QImage::Format_ARGB32_Premultiplied);
            image.fill(Qt::transparent);
            QPainter painter(&image);
            QSvgRenderer(path_).render(&painter);
            painter.setCompositionMode(QPainter::CompositionMode_SourceIn);
            painter.fillRect(image.rect(), colour);
            painter.end();
            picture = QPixmap::fromImage(image.transformed(QTransform::fromScale(mirrored_ ? -1 : 1, 1)));
            QPixmapCache::insert(key, picture);
        }
        return picture;
    }

private:
    QString path_;
    bool mirrored_;
};

/// Fusion, less its ornaments, and with the outlines that it loses on a dark palette.
class CalmStyle : public QProxyStyle {
public:
    CalmStyle() : QProxyStyle(QStringLiteral("fusion")) {}

    void drawPrimitive(PrimitiveElement element, const QStyleOption* option, QPainter* painter,
                       const QWidget* widget) const override {
        const Theme& theme = Theme::of(option->palette);
        if (element == PE_IndicatorDockWidgetResizeHandle) {
            const QRect box = option->rect;
            const bool isAcross = box.width() > box.height();
            painter->fillRect(isAcross ? QRect(box.left(), box.center().y(), box.width(), 1)
                                       : QRect(box.center().x(), box.top(), 1, box.height()),
                              option->state.testFlag(State_MouseOver) ? theme.accent : theme.border);
            return;
        }
        QProxyStyle::drawPrimitive(element, option, painter, widget);
        if (theme.isDark && (element == PE_IndicatorCheckBox || element == PE_FrameMenu)) {
            painter->save();
            painter->setPen(theme.faded.ink);
            painter->setBrush(Qt::NoBrush);
            painter->drawRect(option->rect.adjusted(0, 0, -1, -1));
            painter->restore();
        }
    }

    int pixelMetric(PixelMetric metric, const QStyleOption* option, const QWidget* widget) const override {
        switch (metric) {
        case PM_MenuPanelWidth:
            return 1;
        case PM_FocusFrameHMargin: // Also the padding of a table's cells.
            return 3;
        case PM_HeaderMargin:
            return 4;
        default:
            return QProxyStyle::pixelMetric(metric, option, widget);
        }
    }

    int styleHint(StyleHint hint, const QStyleOption* option, const QWidget* widget,
                  QStyleHintReturn* result) const override {
        const bool isOrnament = hint == SH_DialogButtonBox_ButtonsHaveIcons || hint == SH_EtchDisabledText;
        return isOrnament ? 0 : QProxyStyle::styleHint(hint, option, widget, result);
    }
};

} // namespace

void applyTheme(ThemeChoice choice) {
    // The desktop's own palette can be seen only before ours first replaces it.
    static const Theme& system = Theme::of(QApplication::palette());
    if (dynamic_cast<CalmStyle*>(QApplication::style()) == nullptr) {
        QApplication::setStyle(new CalmStyle);
    }
    const Theme* themes[] = {&system, &Theme::light(), &Theme::dark()};
    const QPalette palette = themes[static_cast<std::size_t>(choice)]->palette();
    QApplication::setPalette(palette);
    QToolTip::setPalette(palette);
}

QIcon themedIcon(const char* name, bool mirrored) {
    return QIcon(new TintedIconEngine(QStringLiteral(":/icons/%1.svg").arg(QLatin1String(name)), mirrored));
}

} // namespace retrograde
