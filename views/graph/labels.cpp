#include "views/graph/labels.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"

#include <QRegularExpression>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

namespace retrograde::graph {
namespace {

constexpr size_t kMostChips = 3;
constexpr qsizetype kNoteColumns = 34;
constexpr int kMostNoteLines = 3;

QString text(const std::string& utf8) {
    return QString::fromStdString(utf8);
}

int lineOf(const Trace& trace, StackId stack) {
    const StackId frame = trace.sources().userFrame(stack);
    return frame ? trace.sources().frame(frame).span.line : 0;
}

/// The end of a long dotted path: the frames round a box give the rest.
std::string tailOf(const std::string& path) {
    constexpr size_t kLongest = 28;
    const size_t dot = path.size() > kLongest ? path.find('.', path.size() - kLongest) : std::string::npos;
    return dot == std::string::npos ? path : path.substr(dot + 1);
}

Symbol symbolOf(const Outline& outline, Place place) {
    const Trace& trace = outline.trace;
    const Unit& unit = outline.units[place.unit];
    static const Symbol backward("backward()");
    static const Symbol grad("grad()");
    static const Symbol input("tensor");
    if (place.side == Side::Backward) {
        return unit.node ? trace.nodes[unit.node].name : trace.calls[unit.call].isGrad ? grad : backward;
    }
    switch (unit.kind) {
    case Unit::Kind::Op:
        return trace.ops[OpId(unit.id)].name;
    case Unit::Kind::Function:
        return trace.functions[FunctionId(unit.id)].name;
    case Unit::Kind::Action:
        return Symbol(opcodeName(trace.actions[ActionId(unit.id)].opcode));
    case Unit::Kind::Failure:
        return trace.failures[FailureId(unit.id)].exception;
    case Unit::Kind::None:
    case Unit::Kind::Input:
        break;
    }
    return input;
}

std::string titleOf(const Outline& outline, Place place) {
    const Unit& unit = outline.units[place.unit];
    const Symbol name = symbolOf(outline, place);
    if (place.side == Side::Backward) {
        return name.str();
    }
    switch (unit.kind) {
    case Unit::Kind::Op:
        return opName(name);
    case Unit::Kind::Function:
        return unit.region ? "torch.compile" : name.str() + ".apply";
    case Unit::Kind::Input:
        return tailOf(tensorLabel(outline.trace, TensorId(unit.id)));
    case Unit::Kind::Action:
        if (std::string code = codeAt(outline.trace, unit.stack); !code.empty()) {
            return code;
        }
        break;
    case Unit::Kind::None:
    case Unit::Kind::Failure:
        break;
    }
    return name.str();
}

std::string sizesText(const Shape& sizes) {
    return sizes.empty() ? "scalar" : shapeText(sizes);
}

/// "3,168", "1.2M"
std::string roundedCount(std::int64_t count) {
    constexpr std::int64_t kMillion = 1'000'000;
    return count < kMillion ? counted(static_cast<std::size_t>(count), "param")
                            : fmt::format("{:.1f}M params", static_cast<double>(count) / kMillion);
}

/// The class of the optimizer whose update ends at a time. Empty if there is none.
std::string optimizerAt(const Trace& trace, EventId until) {
    const ActionId step = lastAction(trace, Opcode::OptimizerStep, {}, until);
    const bool isInSameIteration =
        step && iterationHolding(trace, trace.actions[step].event) == iterationHolding(trace, until);
    return isInSameIteration && phaseAt(trace, until) == IterationPhase::Update ? trace.actions[step].name.str() : "";
}

QString detailOf(const Outline& outline, Place place) {
    const Trace& trace = outline.trace;
    const Unit& unit = outline.units[place.unit];
    const TensorId tensor = outline.tensorAt(place);
    std::string detail = tailOf(tensorName(trace, tensor));
    if (place.side == Side::Forward && unit.kind == Unit::Kind::Input) {
        detail = trace.tensors[tensor].isParameter ? "parameter" : "";
    } else if (const Symbol module = trace.sources().moduleOf(unit.stack);
               detail.empty() && trace.sources().classOf(module).empty()) {
        // A module of unknown class may have no frame to name it.
        detail = tailOf(module.str());
    }
    if (tensor) {
        const Shape& sizes = trace.layoutOf(tensor).sizes;
        detail += detail.empty() ? sizesText(sizes) : " " + shapeText(sizes);
    }
    // An accumulator is made wherever its leaf is first used, which is not worth a word.
    const bool isAccumulator =
        place.side == Side::Backward && unit.node && trace.nodes[unit.node].kind == NodeKind::AccumulateGrad;
    if (const int line = lineOf(trace, unit.stack);
        line > 0 && !isAccumulator && trace.inputKind == InputKind::ModelFile) {
        detail += (detail.empty() ? "line " : " · line ") + std::to_string(line);
    }
    return text(detail);
}

} // namespace

std::vector<SlotId> chipSlots(const Trace& trace, NodeId node) {
    std::vector<SlotId> shown;
    for (const SlotId slot : trace.slotsOf(node)) {
        const TensorId tensor = trace.slots[slot].tensor;
        if (tensor && trace.tensors[tensor].origin != Origin::Number) {
            shown.push_back(slot);
        }
    }
    return shown;
}

Box boxFor(const Outline& outline, Place place) {
    const Unit& unit = outline.units[place.unit];
    Box box{.title = text(titleOf(outline, place)), .detail = detailOf(outline, place)};
    box.family = unit.family;
    box.kind = place.side == Side::Forward ? BoxKind::Op : unit.node ? BoxKind::Node : BoxKind::Call;
    if (box.kind == BoxKind::Node) {
        const std::vector<SlotId> slots = chipSlots(outline.trace, unit.node);
        for (size_t i = 0; i < std::min(slots.size(), kMostChips); ++i) {
            box.chips << text(outline.trace.slots[slots[i]].name.str())
                             .replace(QLatin1String("saved_tensors"), QLatin1String("saved"));
        }
        if (slots.size() > kMostChips) {
            box.chips << QStringLiteral("+%1").arg(slots.size() - kMostChips);
        }
    }
    if (const Region* region = unit.kind == Unit::Kind::Function ? regionOf(outline.trace, unit.region) : nullptr;
        region != nullptr && region->ending) {
        addNote(box, 0, Role::Context,
                "graph break at " + locationText(outline.trace, region->ending->stack) + ": " + region->ending->reason);
    }
    if (const RegionOp compiled = unit.isCompiledBackward ? regionOpOf(outline.trace, OpId(unit.id)) : RegionOp();
        compiled && !compiled.op->isDerivative) {
        box.detail += QStringLiteral(" · recomputed");
    }
    return box;
}

Box groupFor(const Outline& outline, int scope, Side side, std::size_t count) {
    const Trace& trace = outline.trace;
    const Scope& own = outline.scopes[scope];
    const bool isLoop =
        own.kind == Scope::Kind::Iteration || own.kind == Scope::Kind::Round || own.kind == Scope::Kind::Range;
    Box box{.kind = BoxKind::Group,
            .title = text(own.kind == Scope::Kind::Module ? tailOf(own.title) : own.title),
            .detail = text(counted(count, side == Side::Forward ? "op" : "node")),
            .startsRow = isLoop || own.kind == Scope::Kind::Phase};
    const auto members = std::span(outline.order).subspan(own.first, own.end - own.first);
    if (own.kind == Scope::Kind::Phase) {
        const std::string optimizer = optimizerAt(trace, outline.units[members.back()].time);
        box.detail.prepend(optimizer.empty() ? QString() : text(optimizer + " · "));
    }
    if (own.kind != Scope::Kind::Module) {
        return box;
    }
    std::int64_t elements = 0;
    TensorId result;
    for (const int member : members) {
        const Unit& unit = outline.units[member];
        const TensorId tensor = outline.tensorAt({member, Side::Forward});
        box.family = std::max(box.family, unit.family);
        if (unit.kind == Unit::Kind::Input && trace.tensors[tensor].isParameter) {
            elements += std::min(numel(trace.layoutOf(tensor).sizes), INT64_MAX - elements);
        } else if (tensor && !unit.floats) {
            result = tensor;
        }
    }
    const Symbol className = trace.sources().classOf(Symbol(own.title));
    QStringList facts{className.empty() ? box.detail : text(className.str())};
    if (result) {
        facts << text(sizesText(trace.layoutOf(result).sizes));
    }
    if (elements > 0) {
        facts << text(roundedCount(elements));
    }
    box.detail = facts.join(QStringLiteral(" · "));
    return box;
}

QString viewNames(const Outline& outline, const std::vector<int>& views) {
    QStringList names;
    for (const int view : views) {
        names.prepend(text(titleOf(outline, {view, Side::Forward})));
    }
    return names.join(QStringLiteral(", "));
}

void addNote(Box& box, int number, Role role, const std::string& words) {
    QString rest = text(words).replace(u'\n', u' ');
    for (int line = 1; !rest.isEmpty(); ++line) {
        const qsizetype space =
            rest.size() <= kNoteColumns || line == kMostNoteLines ? -1 : rest.lastIndexOf(u' ', kNoteColumns);
        box.notes.push_back({line == 1 ? number : 0, role, space < 0 ? rest : rest.left(space)});
        rest = space < 0 ? QString() : rest.mid(space + 1);
    }
}

void addNote(Box& box, int number, const Trace& trace, const StoryStep& told) {
    std::string words;
    for (const Piece& piece : told.label.pieces()) {
        words += piece.text;
    }
    if (const Location inner = locateInner(trace, told.stack)) {
        words += " (" + locationText(inner) + ")";
    } else if (const int line = lineOf(trace, told.stack); line > 0) {
        words += " (line\u00a0" + std::to_string(line) + ")";
    }
    addNote(box, number, told.role, words);
}

QString describe(const Outline& outline, Place place, StepId step) {
    const Trace& trace = outline.trace;
    const Unit& unit = outline.units[place.unit];
    const bool isNode = place.side == Side::Backward && unit.node;
    QStringList lines{text(titleOf(outline, place))};
    if (isNode) {
        lines[0] += QStringLiteral(": ") + nameOf(nodeStateAt(trace, unit.node, step));
    }
    if (const TensorId tensor = outline.tensorAt(place)) {
        lines << text(tensorLabel(trace, tensor) + ", " + typeText(trace.layoutOf(tensor)));
    }
    if (const Symbol module = trace.sources().moduleOf(unit.stack); !module.empty()) {
        lines << text("in " + module.str() + " " + trace.sources().classOf(module).str()).trimmed();
    }
    if (unit.kind == Unit::Kind::Op) {
        if (const std::vector<std::string> attributes = attributesOf(trace, OpId(unit.id)); !attributes.empty()) {
            lines << text(fmt::format("{}", fmt::join(attributes, ", ")));
        }
    }
    if (unit.stack) {
        lines << text(describePlace(trace, unit.stack).text() + "  " + codeAt(trace, unit.stack)).trimmed();
    }
    constexpr qsizetype kMostLines = 14;
    for (const SlotId slot : isNode ? chipSlots(trace, unit.node) : std::vector<SlotId>()) {
        const SlotRecord& record = trace.slots[slot];
        if (lines.size() < kMostLines) {
            lines << text("saved " + record.name.str() + " = " + tensorLabel(trace, record.tensor) + " at version " +
                          std::to_string(record.version) + ": " +
                          std::string(stateName(slotStateAt(trace, slot, step))));
        }
    }
    return lines.join(u'\n');
}

std::vector<Place> search(const Outline& outline, const QString& query, bool forward, bool backward) {
    const Trace& trace = outline.trace;
    const QString wanted = query.trimmed();
    static const QRegularExpression linePattern(QStringLiteral("^(?:line *|:)(\\d+)$"));
    const int line = linePattern.match(wanted).captured(1).toInt();
    std::unordered_map<Symbol, bool> known;
    const auto matches = [&](Symbol name) {
        const auto [entry, isNew] = known.try_emplace(name);
        if (isNew) {
            entry->second = text(name.str()).contains(wanted, Qt::CaseInsensitive);
        }
        return entry->second;
    };
    const auto isFound = [&](Place place) {
        const StackId stack = outline.units[place.unit].stack;
        if (line > 0) {
            return lineOf(trace, stack) == line;
        }
        const TensorId tensor = outline.tensorAt(place);
        return matches(symbolOf(outline, place)) || (tensor && matches(trace.tensors[tensor].name)) ||
               matches(trace.sources().moduleOf(stack)) ||
               matches(trace.sources().classOf(trace.sources().moduleOf(stack)));
    };
    std::vector<Place> found;
    for (const int unit : wanted.isEmpty() ? std::span<const int>() : std::span(outline.order)) {
        if (backward && outline.units[unit].has(Side::Backward) && isFound({unit, Side::Backward})) {
            found.push_back({unit, Side::Backward});
        } else if (forward && outline.units[unit].has(Side::Forward) && isFound({unit, Side::Forward})) {
            found.push_back({unit, Side::Forward});
        }
    }
    return found;
}

} // namespace retrograde::graph
