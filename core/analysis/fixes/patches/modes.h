#pragma once

#include "core/analysis/findings/location.h"
#include "core/analysis/fixes/patches/syntax.h"

namespace retrograde::fixes {

enum class Mode : std::uint8_t { NoGrad, Inference };

/// The `torch.no_grad()` or the like of a `with` block or a decorator.
struct ModeSwitch {
    const Expr* manager = nullptr;
    bool isDecorator = false;
    /// The frame that it encloses.
    StackId frame;
    Location place;

    explicit operator bool() const { return manager != nullptr; }
};

/// The innermost one around the user's frames of a stack. A recording sees only the ops that run in a mode, and not
/// the line that switches to it.
ModeSwitch findModeSwitch(const Trace& trace, StackId stack, Mode mode);

} // namespace retrograde::fixes
