#include "app/window/appearance.h"

#include "views/document/theme.h"

#include <QApplication>
#include <QIconEngine>
#include <QPainter>
#include <QPixmapCache>
#include <QStyle>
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
            picture = QPixmap::fromImage(image.mirrored(mirrored_, false));
            QPixmapCache::insert(key, picture);
        }
        return picture;
    }

private:
    QString path_;
    bool mirrored_;
};

} // namespace

void applyTheme(ThemeChoice choice) {
    // The desktop's own palette can be seen only before ours first replaces it.
    static const Theme& system = Theme::of(QApplication::palette());
    if (QApplication::style()->name() != u"fusion") {
        QApplication::setStyle(QStringLiteral("fusion"));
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
