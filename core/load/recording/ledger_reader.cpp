#include "core/load/recording/ledger_reader.h"

#include "core/load/formats/json_lines.h"
#include "core/load/input_error.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde::recording {
namespace {

/// Bounds what a few bytes of shape can make a sum come to.
constexpr std::int64_t kMaxLeafElements = std::int64_t{1} << 44;

std::optional<double> readNumber(const Json& number) {
    if (!number) {
        return std::nullopt;
    }
    if (!number.isText()) {
        return number.real();
    }
    static const std::map<std::string_view, double> kSpecial{{"nan", NAN}, {"inf", INFINITY}, {"-inf", -INFINITY}};
    const auto found = kSpecial.find(number.text());
    if (found == kSpecial.end()) {
        throw Corrupt("a number is a string other than nan, inf or -inf");
    }
    return found->second;
}

/// An entry is declared in its turn, and again when more is known of it.
template <class IdType, class Row>
Row& declared(Table<IdType, Row>& table, const Json& number) {
    const std::size_t position = number.index(table.size() + 1);
    table.resize(std::max(table.size(), position + 1));
    return table[IdType(position)];
}

class LedgerReader {
public:
    explicit LedgerReader(const Manifest& manifest) : manifest_(manifest) {}

    void read(const Json& line) {
        const std::string_view kind = line["e"].text();
        if (kind == "row") {
            readRow(line);
        } else if (kind == "leaf") {
            readLeaf(line);
        } else if (kind == "optimizer") {
            readOptimizer(line);
        } else if (kind == "set") {
            ledger.sets.add(leavesOf(line["leaves"]));
        } else if (kind == "pattern") {
            readPattern(line);
        }
    }

    Ledger ledger;

private:
    std::vector<LeafId> leavesOf(const Json& list) const {
        std::vector<LeafId> leaves;
        list.forEach([&](const Json& leaf) { leaves.emplace_back(leaf.index(ledger.leaves.size())); });
        if (std::ranges::adjacent_find(leaves, std::greater_equal()) != leaves.end()) {
            throw Corrupt("a list of leaves is not in rising order");
        }
        return leaves;
    }

    void readLeaf(const Json& line) {
        static const std::map<std::string_view, Attachment> kAttachments{{"registered", Attachment::Registered},
                                                                         {"container", Attachment::PlainContainer},
                                                                         {"attribute", Attachment::PlainTensor},
                                                                         {"converted", Attachment::ConvertedCopy}};
        const auto attachment = kAttachments.find(line["attachment"].textOr(""));
        LedgerLeaf leaf{.name = std::string(line["name"].textOr("")),
                        .module = std::string(line["module"].textOr("")),
                        .root = std::string(line["root"].textOr("")),
                        .dtype = dtypeNamed(line["dtype"].textOr("")),
                        .attachment = attachment == kAttachments.end() ? Attachment::Unknown : attachment->second,
                        .isParameter = line["parameter"].flag(),
                        .isCopy = line["copy"].flag(),
                        .madeAt = manifest_.stackAt(line["made"]),
                        .born = line["born"].integerOr(0)};
        std::int64_t elements = 1;
        line["shape"].forEach([&](const Json& size) {
            leaf.sizes.push_back(
                static_cast<std::int64_t>(size.index(static_cast<std::size_t>(kMaxLeafElements / elements) + 1)));
            elements *= std::max<std::int64_t>(leaf.sizes.back(), 1);
        });
        declared(ledger.leaves, line["leaf"]) = std::move(leaf);
    }

    void readOptimizer(const Json& line) {
        LedgerOptimizer& optimizer = declared(ledger.optimizers, line["optimizer"]);
        std::vector<LeafId> holds;
        std::ranges::set_union(optimizer.holds, leavesOf(line["holds"]), std::back_inserter(holds));
        optimizer = {Symbol(line["name"].text()),     line["builtin"].flag(),    readNumber(line["eps"]),
                     manifest_.stackAt(line["made"]), line["born"].integerOr(0), std::move(holds)};
    }

    void readPattern(const Json& line) {
        static const std::map<std::string_view, ActKind> kKinds{
            {"accumulated", ActKind::Accumulated}, {"assigned", ActKind::Assigned}, {"read", ActKind::Read},
            {"changed", ActKind::Changed},         {"unscaled", ActKind::Unscaled}, {"clipped", ActKind::Clipped},
            {"updated", ActKind::Updated},         {"skipped", ActKind::Skipped},   {"written", ActKind::Written},
            {"cleared", ActKind::Cleared},         {"renewed", ActKind::Renewed}};
        std::vector<Act> acts;
        line["acts"].forEach([&](const Json& act) {
            const auto kind = kKinds.find(act["kind"].text());
            const Json optimizer = act["optimizer"];
            // Whatever a later recorder adds may have looked at the gradients, which is the safe thing to assume.
            acts.push_back({kind == kKinds.end() ? ActKind::Read : kind->second, manifest_.stackAt(act["stack"]),
                            LeafSetId(act["leaves"].index(ledger.sets.size())),
                            optimizer ? OptimizerId(optimizer.index(ledger.optimizers.size())) : OptimizerId(),
                            act["nested"].flag()});
        });
        ledger.patterns.add(std::move(acts));
    }

    void readRow(const Json& line) {
        const std::int64_t previous = ledger.rows.empty() ? 0 : ledger.rows.back().number;
        LedgerRow row{.number = line["iteration"].integerOr(previous),
                      .isInLoop = static_cast<bool>(line["iteration"]),
                      .pattern = PatternId(line["pattern"].index(ledger.patterns.size())),
                      .measured = LeafSetId(line["leaves"].index(ledger.sets.size())),
                      .scale = readNumber(line["scale"]),
                      .liveGraphs = countOf(line["live_graphs"]),
                      .savedBytes = countOf(line["saved_bytes"]),
                      .followsGap = line["follows_gap"].flag()};
        if (row.number < previous) {
            throw Corrupt("the iterations are not in order");
        }
        line["values"].forEach([&](const Json& value) { row.values.push_back(readNumber(value)); });
        if (row.values.size() != ledger.actsOf(row).size()) {
            throw Corrupt("`values` does not have one entry for each act");
        }
        row.measures.resize(ledger.sets[row.measured].size());
        for (const auto& [key, member] : {std::pair{"grad_norm", &Measure::gradNorm},
                                          {"weight_norm", &Measure::weightNorm},
                                          {"change", &Measure::change},
                                          {"zeros", &Measure::zeros},
                                          {"moved", &Measure::moved}}) {
            readColumn(line, key, row, [target = member](Measure& measure, const Json& number) {
                measure.*target = Measure::narrowed(readNumber(number).value_or(Measure::kNone));
            });
        }
        if (line["non_finite"]) {
            readColumn(line, "non_finite", row, [](Measure& measure, const Json& count) {
                measure.nonFinite =
                    static_cast<std::uint32_t>(std::min<std::size_t>(count.index(INT64_MAX), UINT32_MAX));
            });
        }
        ledger.rows.push_back(std::move(row));
    }

    static std::optional<std::int64_t> countOf(const Json& number) {
        return number ? std::optional(static_cast<std::int64_t>(number.index(INT64_MAX))) : std::nullopt;
    }

    template <class Store>
    static void readColumn(const Json& line, const char* key, LedgerRow& row, Store store) {
        std::size_t count = 0;
        line[key].forEach([&](const Json& number) {
            if (count < row.measures.size()) {
                store(row.measures[count], number);
            }
            ++count;
        });
        if (count != row.measures.size()) {
            throw Corrupt(fmt::format("`{}` does not have one entry for each leaf", key));
        }
    }

    const Manifest& manifest_;
};

} // namespace

std::shared_ptr<const Ledger> readLedger(const ZipArchive& archive, const Manifest& manifest) {
    const std::vector<std::string> entries = manifest.partsOf("ledger.jsonl");
    if (entries.empty()) {
        return nullptr;
    }
    LedgerReader reader(manifest);
    for (const std::string& entry : entries) {
        std::size_t line = 1;
        try {
            forEachJsonLine(archive, entry, [&](const Json& fields) {
                reader.read(fields);
                ++line;
            });
        } catch (const Corrupt& fault) {
            throw InputError(archive.path(),
                             fmt::format("the recording is corrupt: in line {} of {}, {}", line, entry, fault.what()));
        }
    }
    reader.ledger.repeats = manifest.repeats;
    return std::make_shared<const Ledger>(std::move(reader.ledger));
}

} // namespace retrograde::recording
