#pragma once

#include <QWidget>

class QLineEdit;

namespace retrograde {

/// A path that can be typed, beside a button that browses for it.
class PathField : public QWidget {
public:
    enum class Purpose : std::uint8_t { Read, Write, Folder };

    PathField(const QString& name, const QString& filter, Purpose purpose = Purpose::Read);

    QLineEdit* edit() const { return edit_; }
    /// With a leading "~/" expanded.
    QString path() const;

private:
    QLineEdit* edit_;
};

} // namespace retrograde
