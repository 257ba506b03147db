// A step in the whole window at 1920x1080, painting included, on large runs beside a small one.
// Times are the GUI thread's CPU time. Exits with 1 if the target is missed.

#include "app/window/main_window.h"
#include "app/window/workbench.h"
#include "tests/benchmarks/large_models.h"
#include "views/graph/graph_panel.h"

#include <QApplication>
#include <QDockWidget>
#include <QSettings>
#include <QTemporaryDir>

#include <algorithm>
#include <ctime>

using namespace retrograde;

namespace {

constexpr int kSteps = 60;
constexpr double kTargetMilliseconds = 16;

double threadMilliseconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

void settle(MainWindow& window) {
    do {
        QCoreApplication::processEvents();
        while (window.session().runner().isBusy() || window.workbench().graph().isBusy()) {
            QCoreApplication::processEvents(QEventLoop::WaitForMoreEvents);
        }
        QCoreApplication::processEvents();
    } while (window.workbench().graph().isBusy());
}

/// The 90th percentile of some steps from one place.
double stepTime(MainWindow& window, StepId from, Direction direction) {
    Document& document = window.session().document();
    document.setStep(from);
    settle(window);
    std::vector<double> times(kSteps);
    for (double& time : times) {
        const double start = threadMilliseconds();
        document.stepInto(direction);
        settle(window);
        time = threadMilliseconds() - start;
    }
    std::sort(times.begin(), times.end());
    return times[kSteps * 9 / 10];
}

/// The worst over forward and backward, and over every tab of the docks.
double worstStepTime(MainWindow& window, Direction direction) {
    const Trace& trace = *window.session().document().trace();
    const StepId inBackward = trace.runs[RunId(trace.runs.size() / 2)].step;
    const StepId inForward(trace.runs.front().step.index / 2);
    double worst = 0;
    for (const QStringList& tabs :
         {QStringLiteral("saved tensor").split(u' '), QStringLiteral("gradients variables").split(u' '),
          QStringLiteral("scheduler findings").split(u' '), QStringLiteral("history").split(u' '),
          QStringLiteral("aliases").split(u' ')}) {
        for (const QString& tab : tabs) {
            window.workbench().reveal(window.findChild<QDockWidget*>(tab)->widget());
        }
        worst = std::max({worst, stepTime(window, inForward, direction), stepTime(window, inBackward, direction)});
    }
    return worst;
}

} // namespace

int main(int argc, char** argv) {
    const QApplication application(argc, argv);
    const QTemporaryDir folder;
    QSettings store(folder.filePath(QStringLiteral("window.ini")), QSettings::IniFormat);
    MainWindow window(store);
    window.showNormal();
    window.resize(1920, 1080);

    const std::pair<const char*, std::string> models[] = {{"Small transformer", bench::transformer(4)},
                                                          {"Transformer", bench::transformer(1400)},
                                                          {"LSTM of 6,000 steps", bench::lstm(6000)}};
    double small = 0;
    bool missed = false;
    for (const auto& [name, source] : models) {
        QFile file(folder.filePath(QLatin1String(name) + QStringLiteral(".py")));
        file.open(QIODevice::WriteOnly);
        file.write(QByteArray::fromStdString(source));
        file.close();
        window.open(file.fileName());
        settle(window);
        if (!window.session().document().trace()) {
            fmt::print("{} did not run\n", name);
            return 1;
        }
        window.workbench().graph().setAllOpen(true);
        const double forward = worstStepTime(window, Direction::Forward);
        const double back = worstStepTime(window, Direction::Back);
        const double worst = std::max(forward, back);
        small = small > 0 ? small : worst;
        missed = missed || worst > kTargetMilliseconds;
        fmt::print("{:<22}{:>7} nodes  step forward {:.1f} ms  back {:.1f} ms  {:.2f}x the small run  target {} ms{}\n",
                   name, window.session().document().trace()->nodes.size(), forward, back, worst / small,
                   kTargetMilliseconds, worst > kTargetMilliseconds ? "  MISSED" : "");
    }
    return missed ? 1 : 0;
}
