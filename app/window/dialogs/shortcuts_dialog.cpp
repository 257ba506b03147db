#include "app/window/dialogs/shortcuts_dialog.h"

#include "views/document/theme.h"

#include <QBoxLayout>
#include <QDialog>
#include <QDialogButtonBox>
#include <QMenu>
#include <QMenuBar>
#include <QTextBrowser>

namespace retrograde {
namespace {

constexpr int kColumns = 3;

QString row(const QString& what, const QString& keys) {
    return QStringLiteral("<tr><td>%1</td><td align='right'><nobr><b>%2</b></nobr></td></tr>")
        .arg(what.toHtmlEscaped(), keys.toHtmlEscaped());
}

QStringList rowsOf(const QMenu& menu) {
    QStringList rows;
    for (const QAction* action : menu.actions()) {
        const QString name = action->iconText().remove(u'…');
        if (!action->shortcut().isEmpty()) {
            rows.append(row(name, QKeySequence::listToString(action->shortcuts(), QKeySequence::NativeText)
                                      .replace(QStringLiteral("; "), QStringLiteral(" or "))));
        }
        // A submenu with keys is a numbered series.
        const QList<QAction*> series = action->menu() != nullptr ? action->menu()->actions() : QList<QAction*>();
        if (!series.isEmpty() && !series.first()->shortcut().isEmpty()) {
            rows.append(row(name, QDialog::tr("%1 to %2")
                                      .arg(series.first()->shortcut().toString(QKeySequence::NativeText),
                                           series.last()->shortcut().toString(QKeySequence::NativeText))));
        }
    }
    return rows;
}

} // namespace

void showShortcuts(const QMenuBar& menus, QWidget* parent) {
    std::array<QStringList, kColumns> columns;
    for (const QAction* top : menus.actions()) {
        QStringList& shortest = *std::min_element(columns.begin(), columns.end(),
                                                  [](const auto& a, const auto& b) { return a.size() < b.size(); });
        shortest << QStringLiteral("<tr><td colspan='2' style='color:%1; padding-top:10px'><b>%2</b></td></tr>")
                        .arg(Theme::of(parent->palette()).accent.name(), top->iconText().toHtmlEscaped())
                 << rowsOf(*top->menu());
    }
    QString html = QStringLiteral("<table width='100%' cellpadding='10'><tr>");
    for (const QStringList& column : columns) {
        html += QStringLiteral("<td><table width='100%' cellspacing='2'>") + column.join(QString()) +
                QStringLiteral("</table></td>");
    }

    auto* dialog = new QDialog(parent);
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setWindowTitle(QDialog::tr("Keyboard Shortcuts"));
    auto* list = new QTextBrowser;
    list->setAccessibleName(dialog->windowTitle());
    list->setHtml(html + QStringLiteral("</tr></table>"));
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Close);
    QObject::connect(buttons, &QDialogButtonBox::rejected, dialog, &QDialog::reject);
    auto* layout = new QVBoxLayout(dialog);
    layout->addWidget(list);
    layout->addWidget(buttons);
    dialog->resize(1040, 600);
    dialog->show();
}

} // namespace retrograde
