#include "views/panels/variables_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"
#include "views/panels/source/frames.h"

#include <algorithm>

namespace retrograde {

VariablesPanel::VariablesPanel(Document& document)
    : TablePanel(document, tr("Variables"),
                 {{tr("Name"), tr("A variable that holds a tensor, latest first")},
                  {tr("Type"), {}},
                  {tr("grad_fn"), tr("The node that made it")},
                  {tr("Line"), tr("Where it was last assigned or seen. An assignment that runs no op is not seen."), 5,
                   true}}) {}

void VariablesPanel::refresh() {
    const StepId step = document().step();
    const StackId frame = step ? frameToShow(trace(), trace().steps[step].stack) : StackId();
    variables_ = frame ? variablesAt(trace(), step, frame) : std::vector<SourceVariable>();
    if (variables_.empty()) {
        setHeading({});
        setEmpty(step ? tr("No variable is known here.") : QString());
        return;
    }
    const QString place = frameText(trace().sources(), frame);
    setHeading(trace().steps[step].kind == StepKind::Node ? tr("%1, when this node was made").arg(place) : place);
    const auto selected = std::ranges::find(variables_, document().selection().tensor, &SourceVariable::tensor);
    setRows(
        static_cast<int>(variables_.size()), [this](int row) { return rowOf(variables_[row]); },
        static_cast<int>(selected - variables_.begin()));
}

Row VariablesPanel::rowOf(const SourceVariable& variable) const {
    const TensorRecord& record = trace().tensors[variable.tensor];
    Cell type = toQString(typeText(trace().layoutOf(variable.tensor)));
    if (record.nonFinite != kFinite) {
        type = {((record.nonFinite & kHasNan) != 0 ? tr("▲ nan in %1") : tr("▲ inf in %1")).arg(type.text),
                Theme::of(palette()).red.ink};
    }
    return {.cells = {toQString(variable.name), type,
                      record.gradFn ? toQString(trace().nodes[record.gradFn].name.str()) : QString(),
                      QString::number(trace().sources().frame(variable.knownFrom).span.line)}};
}

void VariablesPanel::choose(int row) {
    document().select({.tensor = variables_[row].tensor, .stack = variables_[row].knownFrom});
}

} // namespace retrograde
