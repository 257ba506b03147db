// Our parser on real code, with Python's own as the oracle.

#include "core/python/parse.h"
#include "tests/python/tree_description.h"
#include "tests/support/processes.h"

#include <QDirIterator>
#include <QTemporaryFile>
#include <QTest>

using namespace retrograde;
using namespace retrograde::python;

namespace {

constexpr int kNesting = 200;

QByteArray contentOf(const QString& path) {
    QFile file(path);
    return file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

QStringList pythonFilesOf(const QString& package) {
    const test::ProcessResult found = test::runPython(
        {"-c", "import importlib.util as u, sys; print(*u.find_spec(sys.argv[1]).submodule_search_locations)",
         package});
    QStringList paths;
    QDirIterator files(QString::fromUtf8(found.out).trimmed(), {"*.py"}, QDir::Files, QDirIterator::Subdirectories);
    while (found.status == 0 && files.hasNext()) {
        paths << files.next();
    }
    paths.sort();
    return paths;
}

bool isFullRun() {
    return qEnvironmentVariableIntValue("RETROGRADE_FULL") != 0;
}

QStringList everyNth(const QStringList& all, qsizetype step) {
    QStringList some;
    for (qsizetype index = 0; index < all.size(); index += step) {
        some << all[index];
    }
    return some;
}

/// Empty if the module parses.
std::string errorIn(Module& module) {
    try {
        parse(module, kNesting);
        return {};
    } catch (const ParseError& error) {
        return fmt::format("line {}: {}", module.source.position(error.span.begin).line, error.what());
    }
}

/// Takes one file's rows from the output of describe_trees.py. Empty if they are ours too.
std::string differenceFrom(std::string_view& output, const QString& path) {
    std::vector<std::string> theirs;
    while (!output.empty() && !output.starts_with('\n')) {
        theirs.emplace_back(output.substr(0, output.find('\n')));
        output.remove_prefix(theirs.back().size() + 1);
    }
    output.remove_prefix(output.empty() ? 0 : 1);

    Module module(contentOf(path).toStdString());
    if (const std::string error = errorIn(module); !error.empty()) {
        return fmt::format("{}, {}", path.toStdString(), error);
    }
    std::vector<std::string> ours = TreeDescription::describe(module);
    if (module.source.text().find("\\N{") != std::string::npos) {
        // We leave the names of characters as they are, so the values of strings are not compared.
        for (std::vector<std::string>* rows : {&ours, &theirs}) {
            for (std::string& row : *rows) {
                row = row.substr(0, row.find(" str"));
            }
        }
    }
    const auto [our, their] = std::ranges::mismatch(ours, theirs);
    if (our == ours.end() && their == theirs.end()) {
        return {};
    }
    return fmt::format("{}: we have '{}' where Python has '{}'", path.toStdString(), our != ours.end() ? *our : "",
                       their != theirs.end() ? *their : "");
}

void compareWithPython(const QStringList& paths) {
    constexpr qsizetype kFilesPerRun = 200;
    QStringList differences;
    for (qsizetype first = 0; first < paths.size(); first += kFilesPerRun) {
        const QStringList some = paths.mid(first, kFilesPerRun);
        const test::ProcessResult python = test::runPython(QStringList{"tests/python/describe_trees.py"} + some);
        QVERIFY2(python.status == 0, python.err);
        std::string_view output(python.out.constData(), python.out.size());
        for (const QString& path : some) {
            differences << QString::fromStdString(differenceFrom(output, path));
        }
    }
    differences.removeAll(QString());
    QVERIFY2(differences.isEmpty(), qPrintable(differences.join(u'\n')));
}

void addPackages() {
    QTest::addColumn<QString>("package");
    for (const char* package : {"torch", "torchvision", "transformers"}) {
        QTest::newRow(package) << QString::fromUtf8(package);
    }
}

} // namespace

class AgainstPythonTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyInstalledFileParses_data() { addPackages(); }

    void everyInstalledFileParses() {
        RETROGRADE_REQUIRE_PYTHON();
        QFETCH(QString, package);
        QStringList paths = pythonFilesOf(package);
        QVERIFY(paths.size() > 100);
#ifndef NDEBUG
        // The packages hold 100 MB of Python, which takes minutes under the sanitizers.
        paths = everyNth(paths, isFullRun() ? 1 : 20);
#endif
        for (const QString& path : paths) {
            Module module(contentOf(path).toStdString());
            const std::string error = errorIn(module);
            QVERIFY2(error.empty(), qPrintable(path + ", " + QString::fromStdString(error)));
        }
    }

    void installedFilesGivePythonsTree_data() { addPackages(); }

    void installedFilesGivePythonsTree() {
        RETROGRADE_REQUIRE_PYTHON();
        QFETCH(QString, package);
        const QStringList paths = pythonFilesOf(package);
        QVERIFY(!paths.isEmpty());
        compareWithPython(everyNth(paths, isFullRun() ? 5 : 50));
    }

    void rareSyntaxGivesPythonsTree_data() {
        QTest::addColumn<QByteArray>("lineEnding");
        QTest::newRow("LF") << QByteArray("\n");
        QTest::newRow("CRLF") << QByteArray("\r\n");
    }

    void rareSyntaxGivesPythonsTree() {
        RETROGRADE_REQUIRE_PYTHON();
        QFETCH(QByteArray, lineEnding);
        QByteArray text = contentOf("tests/python/samples/python_3_11.txt");
        QVERIFY(!text.isEmpty());
        QTemporaryFile file;
        QVERIFY(file.open());
        file.write(text.replace("\n", lineEnding).replace("<form feed>", "\f").replace("<tab>", "\t"));
        file.close();
        compareWithPython({file.fileName()});
    }

    /// The test Python may be older, so this tree is kept as Python 3.13 printed it with describe_trees.py.
    void newerSyntaxGivesPythonsTree() {
        const std::string kept = contentOf("tests/python/samples/python_3_13.tree").toStdString();
        QVERIFY(!kept.empty());
        std::string_view output = kept;
        QCOMPARE(QString::fromStdString(differenceFrom(output, "tests/python/samples/python_3_13.txt")), "");
    }
};

QTEST_GUILESS_MAIN(AgainstPythonTest)
#include "tst_against_python.moc"
