#pragma once

#include <QProcessEnvironment>
#include <QStringList>

namespace retrograde::test {

struct ProcessResult {
    /// The exit status; -1 if the process did not start, crashed or hung, and then `err` ends with the reason.
    int status = -1;
    QByteArray out;
    QByteArray err;
};

struct ProcessOptions {
    QString workingFolder;
    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    QByteArray input;
};

ProcessResult runProcess(const QString& program, const QStringList& arguments, const ProcessOptions& options = {});

/// The built program: $RETROGRADE_BINARY, or else the one of the build that this test belongs to.
QString retrogradePath();
ProcessResult runRetrograde(const QStringList& arguments, const ProcessOptions& options = {});

/// The Python that has PyTorch: $RETROGRADE_TEST_PYTHON, which `packaging/dev test` sets. Empty if there is none.
QString testPython();
ProcessResult runPython(const QStringList& arguments, const ProcessOptions& options = {});

} // namespace retrograde::test

/// Skips the test function where there is no PyTorch, except in CI, where that is a failure.
#define RETROGRADE_REQUIRE_PYTHON()                                                                                    \
    do {                                                                                                               \
        if (::retrograde::test::testPython().isEmpty()) {                                                              \
            QVERIFY2(qEnvironmentVariableIsEmpty("CI"), "RETROGRADE_TEST_PYTHON names no Python");                     \
            QSKIP("RETROGRADE_TEST_PYTHON names no Python");                                                           \
        }                                                                                                              \
    } while (false)
