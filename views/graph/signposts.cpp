#include "views/graph/signposts.h"

#include "views/graph/metrics.h"
#include "views/graph/symbols.h"

#include <QPainter>

#include <algorithm>

namespace retrograde::graph {
namespace {

constexpr double kHeight = 15;
constexpr double kPadding = 4;
constexpr double kWidest = 240;
/// From this zoom on, most boxes have room for a name of their own.
constexpr double kBoxZoom = 0.16;
/// More than the gap between two rows of boxes.
constexpr double kProbeHeight = 120;

class Planter {
public:
    Planter(const Scene& scene, const PaintOptions& options) : scene_(scene), options_(options) {}

    std::vector<Signpost> plant() {
        for (const int box : {options_.selected, scene_.focus}) {
            nameBox(box);
        }
        if (options_.zoom >= kBoxZoom) {
            nameEach();
        } else {
            nameBands();
        }
        return std::move(posts_);
    }

private:
    QRectF inViewport(const QRectF& rect) const {
        return {(rect.topLeft() - options_.exposed.topLeft()) * options_.zoom, rect.size() * options_.zoom};
    }

    void nameEach() {
        const std::vector<int> boxes = scene_.boxIndex.query(options_.exposed);
        for (const bool isFirst : {true, false}) {
            for (const int box : boxes) {
                if (isFirst == (!scene_.boxes[box].notes.empty() || scene_.boxes[box].kind == BoxKind::Group)) {
                    nameBox(box);
                }
            }
        }
        for (const int frame : scene_.frameIndex.query(options_.exposed)) {
            nameFrame(frame);
        }
    }

    void nameBands() {
        const QRectF& area = options_.exposed;
        const double pitch = (kHeight + 1) / options_.zoom;
        std::vector<int> named;
        for (int band = 0; band * pitch < area.height(); ++band) {
            const QRectF probe(area.left(), area.top() + band * pitch, area.width(), kProbeHeight);
            const std::vector<int> frames = scene_.frameIndex.query(probe);
            // The innermost that is tall enough for a name, and has none yet.
            const auto frame = std::find_if(frames.rbegin(), frames.rend(), [&](int each) {
                return scene_.frameRect(each).height() >= pitch && std::ranges::count(named, each) == 0;
            });
            if (frame != frames.rend()) {
                named.push_back(*frame);
                nameFrame(*frame);
            }
            const std::vector<int> boxes = scene_.boxIndex.query(probe);
            if (!boxes.empty()) {
                nameBox(*std::ranges::max_element(boxes, {}, [&](int box) { return scene_.boxes[box].family; }));
            }
        }
    }

    void nameBox(int box) {
        if (box < 0 || !options_.exposed.intersects(scene_.boxRect(box))) {
            return;
        }
        const QString text = face_.fit(scene_.boxes[box].title, kWidest);
        QRectF rect(0, 0, face_.widthOf(text) + 2 * kPadding, kHeight);
        rect.moveCenter(inViewport(scene_.boxRect(box)).center());
        add({rect, text, box});
    }

    /// Outside its left edge if there is room, so that it leaves the boxes theirs.
    void nameFrame(int frame) {
        const QString text = face_.fit(scene_.frames[frame].heading(), kWidest);
        const QRectF whole = inViewport(scene_.frameRect(frame));
        QRectF rect(0, std::max(whole.top(), 0.0), face_.widthOf(text) + 2 * kPadding, kHeight);
        rect.moveLeft(std::max(whole.left() - rect.width(), 0.0));
        if (options_.zoom < kBoxZoom) {
            rect.moveLeft(std::max(rect.left() - kWidest / 4, 0.0));
        }
        if (!add({rect, text})) {
            rect.moveLeft(whole.right() + (options_.zoom < kBoxZoom ? kWidest / 4 : 0));
            add({rect, text});
        }
    }

    bool add(Signpost post) {
        const bool isFree =
            std::ranges::none_of(posts_, [&](const Signpost& other) { return other.rect.intersects(post.rect); });
        if (isFree) {
            posts_.push_back(std::move(post));
        }
        return isFree;
    }

    const Scene& scene_;
    const PaintOptions& options_;
    Typeface face_{11, QFont::Normal};
    std::vector<Signpost> posts_;
};

} // namespace

std::vector<Signpost> signpostsOf(const Scene& scene, const PaintOptions& options) {
    return options.zoom < kSmallestTextZoom ? Planter(scene, options).plant() : std::vector<Signpost>();
}

void paintSignposts(QPainter& painter, const Scene& scene, const PaintOptions& options) {
    const Theme& theme = *options.theme;
    painter.setRenderHint(QPainter::Antialiasing, false);
    painter.setFont(Typeface(11, QFont::Normal).font());
    for (const Signpost& post : signpostsOf(scene, options)) {
        QColor fill = theme.group.fill;
        QColor ink = theme.group.ink;
        if (post.box >= 0) {
            const Look look = options.look ? options.look(post.box) : scene.boxes[post.box].look;
            const bool standsOut = look.state == NodeState::Running || look.state == NodeState::Failed;
            const Tint& tint = standsOut ? theme.tint(look.state) : tintOf(scene.boxes[post.box].family, theme);
            fill = look.heat >= 0 ? heatColor(look.heat, look.isTwoSided, theme) : tint.fill;
            ink = standsOut ? tint.ink : theme.text;
        }
        painter.fillRect(post.rect, fill);
        painter.setPen(ink);
        painter.drawText(post.rect, Qt::AlignCenter, post.text);
        if (post.box >= 0 && post.box == options.selected) {
            painter.setPen(QPen(theme.accent, 2));
            painter.setBrush(Qt::NoBrush);
            painter.drawRect(post.rect);
        }
    }
}

} // namespace retrograde::graph
