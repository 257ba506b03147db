#pragma once

// Edits that rearrange the user's Python, and so exist only as text. Each gives no way if the code has another form
// than the one that it knows.

#include "core/analysis/fixes/patches/syntax.h"
#include "core/analysis/fixes/remedy.h"

namespace retrograde::fixes {

/// One way to write an edit, in the file of its stack.
struct Way {
    Replacements replacements;
    bool isGuess = false;
};

using Ways = std::vector<Way>;

struct Scene {
    const Trace& trace;
    const SourceMap& map;
    const Edit& edit;
    /// Of the edit's stack.
    Site site;
};

/// The variable or attribute to which a tensor is assigned as it is made, in a scope. Null if there is none.
const Expr* variableOf(const Scene& scene, TensorId tensor, const python::Function* scope);

// forward_moves.cpp
Ways runAgain(const Scene& scene);
Ways moveIntoLoop(const Scene& scene);
Ways runEarlier(const Scene& scene);

// carried_state.cpp
Ways detachState(const Scene& scene);
Ways clearList(const Scene& scene);

// training_loop.cpp
Ways removeClearing(const Scene& scene);
Ways clearAfterStep(const Scene& scene);
Ways addClearing(const Scene& scene);
Ways addBackward(const Scene& scene);
Ways addStep(const Scene& scene);
Ways clipBeforeStep(const Scene& scene);
Ways unscaleBeforeClip(const Scene& scene);
Ways buildOptimizerLater(const Scene& scene);

// attributes.cpp
Ways registerContainer(const Scene& scene);
Ways makeParameter(const Scene& scene);
Ways saveForBackward(const Scene& scene);

// wrappers.cpp
Ways uncompile(const Scene& scene);
Ways keepBuffers(const Scene& scene);
Ways findUnused(const Scene& scene);
Ways callWrapper(const Scene& scene);
Ways gatherWithGrad(const Scene& scene);

// kernels.cpp
Ways passKeyword(const SourceMap& map, const Expr& call, const std::string& name, const std::string& value);
Ways dropInplaceFlag(const Scene& scene);
Ways passZeroInfinity(const Scene& scene);
Ways disableAutocastCache(const Scene& scene);
Ways dropAttentionWeights(const Scene& scene);
Ways useMathAttention(const Scene& scene);
Ways disableCudnn(const Scene& scene);
Ways useFiniteMask(const Scene& scene);
Ways passStraightThrough(const Scene& scene);

} // namespace retrograde::fixes
