#pragma once

#include "core/analysis/findings/finding.h"

#include <QWidget>

#include <functional>
#include <map>

namespace retrograde {

/// Messages across the top of the window, which offer something to do and block nothing.
class Notices : public QWidget {
    Q_OBJECT

public:
    /// A notice replaces the one before it on its topic.
    enum class Topic : std::uint8_t { Run, File, Disk, Fix, Task };

    /// Taking an offer dismisses its notice.
    struct Offer {
        QString text;
        std::function<void()> take;
    };

    Notices();

    void post(Topic topic, Severity severity, const Message& message, const std::vector<Offer>& offers = {});
    /// Plain text.
    void post(Topic topic, Severity severity, const QString& text, const std::vector<Offer>& offers = {});
    void dismiss(Topic topic);
    void dismissAll();
    /// Empty if there is no notice on the topic.
    QString text(Topic topic) const;

private:
    std::map<Topic, QWidget*> posted_;
};

} // namespace retrograde
