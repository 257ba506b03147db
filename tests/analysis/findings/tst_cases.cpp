// The semantics cases against what PyTorch did, and the bundled examples against their golden text.
// With $RETROGRADE_UPDATE_GOLDEN set, the golden files are written and not compared.

#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/diagnosis/terminal.h"
#include "core/analysis/findings/wording.h"
#include "core/load/load.h"

#include <QDir>
#include <QFile>
#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <QTest>

#include <cmath>

using namespace retrograde;

namespace {

const QString kSemantics = "tests/cases/semantics/";
const QString kExamples = "resources/examples/";
const QString kGolden = "tests/analysis/findings/golden/";

QString rowName() {
    return QString::fromUtf8(QTest::currentDataTag());
}

QByteArray contents(const QString& path) {
    QFile file(path);
    return file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

QJsonObject parsed(const std::string& text) {
    return QJsonDocument::fromJson(QByteArray::fromStdString(text)).object();
}

bool areClose(const QJsonValue& actual, const QJsonValue& expected) {
    const QJsonArray left = actual.toArray();
    const QJsonArray right = expected.toArray();
    return actual.type() == expected.type() &&
           std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& a, const auto& b) {
               return a.isDouble() && b.isDouble()
                          ? std::abs(a.toDouble() - b.toDouble()) <= 1e-5 + 1e-4 * std::abs(b.toDouble())
                          : a == b;
           });
}

} // namespace

class TestCases : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void semantics_data() {
        QTest::addColumn<QJsonObject>("expected");
        const QJsonObject cases = QJsonDocument::fromJson(contents(kSemantics + "expected.json")).object();
        QVERIFY(!cases.isEmpty());
        for (auto each = cases.begin(); each != cases.end(); ++each) {
            QTest::newRow(qPrintable(each.key())) << each.value().toObject();
        }
    }

    void semantics() {
        QFETCH(QJsonObject, expected);
        const TracePtr trace = runFile((kSemantics + rowName()).toStdString());

        const QJsonArray findings = parsed(findingsJsonText(*trace, diagnose(*trace)))["findings"].toArray();
        const QJsonObject wanted = expected["finding"].toObject();
        QCOMPARE(findings.size(), wanted.isEmpty() ? 0 : 1);
        for (auto field = wanted.begin(); field != wanted.end(); ++field) {
            const QJsonValue actual = findings.first()[field.key()];
            if (field.key().endsWith("_at")) {
                const QJsonArray lines = field->isArray() ? field->toArray() : QJsonArray{*field};
                QVERIFY2(lines.contains(actual["line"]),
                         qPrintable(QString("%1 is line %2").arg(field.key()).arg(actual["line"].toInt())));
            } else {
                QCOMPARE(actual, QJsonValue(*field));
            }
        }

        const QJsonObject state = parsed(stateJsonText(*trace));
        QCOMPARE(state["backward_order"], QJsonValue(expected["backward_order"]));
        const QJsonObject variables = expected["variables"].toObject();
        for (auto variable = variables.begin(); variable != variables.end(); ++variable) {
            const QJsonObject facts = variable->toObject();
            for (auto fact = facts.begin(); fact != facts.end(); ++fact) {
                const QJsonValue actual = state["variables"][variable.key()][fact.key()];
                QVERIFY2(fact.key() == "values" || fact.key() == "grad" ? areClose(actual, *fact) : actual == *fact,
                         qPrintable(variable.key() + "." + fact.key()));
            }
        }
    }

    void storiesAreWhole_data() { semantics_data(); }

    /// The window and the reports rely on these.
    void storiesAreWhole() {
        const TracePtr trace = runFile((kSemantics + rowName()).toStdString());
        for (const Finding& finding : diagnose(*trace)) {
            QVERIFY(finding.message.text().ends_with('.'));
            QVERIFY(finding.step < trace->steps.nextId());
            QVERIFY(finding.culprit);
            QVERIFY(std::is_sorted(finding.story.begin(), finding.story.end(),
                                   [](const StoryStep& a, const StoryStep& b) { return a.step < b.step; }));
            QVERIFY(std::any_of(finding.story.begin(), finding.story.end(),
                                [&](const StoryStep& step) { return step.stack == finding.causedAt; }));
        }
        for (const Step& step : trace->steps) {
            QVERIFY(!describeStep(*trace, trace->steps.idOf(step)).empty());
        }
    }

    void examples_data() {
        QTest::addColumn<QString>("fixed");
        QStringList listed;
        for (const auto& entry : QJsonDocument::fromJson(contents(kExamples + "index.json"))["examples"].toArray()) {
            const QJsonObject example = entry.toObject();
            QTest::newRow(qPrintable(example["file"].toString())) << example["fixed"].toString();
            listed << example["file"].toString() << example["fixed"].toString();
        }
        listed.removeAll(QString());
        listed.sort();
        QCOMPARE(listed, QDir(kExamples).entryList({"*.py"}, QDir::Files, QDir::Name));
    }

    void examples() {
        QFETCH(QString, fixed);
        const TracePtr trace = runFile((kExamples + rowName()).toStdString());
        QCOMPARE(hasProblems(diagnose(*trace)), !fixed.isEmpty());
        if (!fixed.isEmpty()) {
            QVERIFY(diagnose(*runFile((kExamples + fixed).toStdString())).empty());
        }
    }

    void terminalText_data() {
        QTest::addColumn<QString>("path");
        for (const QString& example : QStringList{
                 "overwritten_activation", "second_backward", "dirty_view", "reentrant_backward", "detached_in_place",
                 "stepped_too_early", "carried_state", "masked_log", "write_through_data", "piling_graphs"}) {
            QTest::newRow(qPrintable(example)) << kExamples + example + ".py";
        }
        for (const QString& name :
             QStringList{"core/two_errors_race", "version/write_through_view_of_view", "version/write_inside_a_helper",
                         "view/base_of_unbind_modified", "view/expanded_tensor_written", "leaf/element_assigned",
                         "root/cut_by_argmax", "root/input_is_a_fresh_slice", "root/inference_tensor_saved",
                         "root/seed_has_the_wrong_shape", "function/gradient_has_the_wrong_shape",
                         "function/floor_divide_has_no_derivative", "engine/checkpoint_recomputes_another_shape",
                         "silent/tensor_kept_on_ctx_is_modified"}) {
            QTest::newRow(qPrintable(name.section('/', 1))) << kSemantics + name + ".py";
        }
    }

    void terminalText() {
        QFETCH(QString, path);
        RunOptions options;
        options.keepGoing = path.contains("race");
        const TracePtr trace = runSource(path.section('/', -1).toStdString(), contents(path).toStdString(), options);
        const QString actual = QString::fromStdString(renderFindings(*trace, diagnose(*trace)));
        QFile golden(kGolden + rowName() + ".txt");
        if (qEnvironmentVariableIsSet("RETROGRADE_UPDATE_GOLDEN")) {
            QVERIFY(golden.open(QIODevice::WriteOnly));
            golden.write(actual.toUtf8());
            QSKIP("written; read the diff before committing it");
        }
        QCOMPARE(actual.split('\n'), QString::fromUtf8(contents(golden.fileName())).split('\n'));
    }
};

QTEST_GUILESS_MAIN(TestCases)
#include "tst_cases.moc"
