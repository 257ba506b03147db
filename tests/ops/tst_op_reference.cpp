// Keeps docs/ops.md in step with the registry. Set RETROGRADE_UPDATE=1 to write it afresh.

#include "core/ops/ops.h"

#include <QFile>
#include <QTest>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

using namespace retrograde;

namespace {

constexpr const char* kIntroduction = R"page(# Ops

The engine's ops, under their ATen names. A model file can call them, and a recording replays them with
values. In a recording, any other op becomes an opaque node.

This page is generated from the registry: `RETROGRADE_UPDATE=1 build/tests/bin/tst_op_reference` rewrites it.

Each op is checked against finite differences and against PyTorch, on several types and strides and on special
values. [known_differences.txt](../tests/ops/known_differences.txt) lists where the two differ. `empty` gives
zeros, and the `_foreach_` ops make one node for each tensor where PyTorch makes one for the list.

## Ops with a node

A saved tensor must not be written before backward. "`other` (for `self`)" means that `other` is saved only if
`self` needs a gradient. An in-place op that saves `self` saves a copy made before the write.

| Op | Node | Saves |
| --- | --- | --- |
)page";

std::string inBackticks(const std::string& name) {
    return "`" + name + "`";
}

std::string slotsText(const OpDef& op) {
    std::vector<std::string> parts;
    for (const SlotDef& slot : op.slots) {
        std::vector<std::string> users;
        users.reserve(slot.neededBy.size());
        for (const std::size_t position : slot.neededBy) {
            users.push_back(inBackticks(op.schema.parameters[position].name));
        }
        parts.push_back(inBackticks(slot.name.str()) +
                        (users.empty() ? "" : fmt::format(" (for {})", fmt::join(users, " or "))));
    }
    if (!op.derivative) {
        parts.emplace_back("backward fails here");
    }
    return fmt::format("{}", fmt::join(parts, ", "));
}

std::string paragraphOf(const std::map<std::string, const OpDef*>& ops, bool composites) {
    std::string text;
    std::size_t lineStart = 0;
    std::string previous;
    for (const auto& [overload, op] : ops) {
        if (op->node.empty() && static_cast<bool>(op->composite) == composites && op->schema.name != previous) {
            previous = op->schema.name;
            const bool wraps = text.size() - lineStart + previous.size() > 112;
            text += text.empty() ? "" : (wraps ? ",\n" : ", ");
            lineStart = wraps ? text.size() : lineStart;
            text += inBackticks(previous);
        }
    }
    return text + "\n";
}

std::string reference() {
    std::map<std::string, const OpDef*> ops;
    for (const OpDef& op : builtinOps().all()) {
        if (!op.schema.name.ends_with("_gradients")) {
            ops.emplace(op.schema.overload.str(), &op);
        }
    }
    std::string text = kIntroduction;
    for (const auto& [overload, op] : ops) {
        if (!op->node.empty()) {
            text += fmt::format("| `{}` | {} | {} |\n", overload, op->node.str(), slotsText(*op));
        }
    }
    text += "\n## Ops with no node\n\nNo gradient flows through these.\n\n" + paragraphOf(ops, false);
    return text + "\n## Composites\n\nThese decompose into other ops, whose nodes appear in their place.\n\n" +
           paragraphOf(ops, true);
}

} // namespace

class TestOpReference : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void thePageIsCurrent() {
        const QByteArray expected = QByteArray::fromStdString(reference());
        if (QFile page("docs/ops.md"); qEnvironmentVariableIsSet("RETROGRADE_UPDATE")) {
            QVERIFY(page.open(QIODevice::WriteOnly) && page.write(expected) == expected.size());
        }
        QFile page("docs/ops.md");
        QVERIFY(page.open(QIODevice::ReadOnly));
        QVERIFY2(page.readAll() == expected, "docs/ops.md is out of date; run this with RETROGRADE_UPDATE=1");
    }
};

QTEST_APPLESS_MAIN(TestOpReference)
#include "tst_op_reference.moc"
