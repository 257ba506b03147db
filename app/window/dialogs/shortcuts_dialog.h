#pragma once

class QMenuBar;
class QWidget;

namespace retrograde {

/// Lists the keys of every menu. It is read from the menus themselves, and so cannot fall behind them.
void showShortcuts(const QMenuBar& menus, QWidget* parent);

} // namespace retrograde
