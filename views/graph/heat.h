#pragma once

#include "views/graph/picture.h"

#include <atomic>

namespace retrograde::graph {

enum class Colouring : std::uint8_t { State, GradientNorm, SavedBytes };

/// A figure for each box of a picture over time, on a logarithmic colour scale.
class Heat {
public:
    Heat() = default;
    /// Gradient norms read every gradient of the run, so this belongs on a worker thread.
    Heat(const Picture& picture, Colouring colouring, const std::atomic<bool>& cancel);

    /// Sets the heat and the figure of a look, if the box has them at a time.
    void apply(Look& look, int box, EventId now) const;
    bool isEmpty() const { return readings_.empty(); }
    bool isTwoSided() const { return colouring_ == Colouring::GradientNorm; }
    QString lowest() const { return format(lowest_); }
    QString highest() const { return format(highest_); }

private:
    struct Reading {
        int box = 0;
        EventId since;
        double value = 0;
        /// Of a collapsed scope, whose `value` is its greatest.
        double least = 0;
    };

    void readGradients(const Picture& picture, const std::atomic<bool>& cancel);
    void readSavedBytes(const Picture& picture);
    double shareOf(double value) const;
    QString format(double value) const;

    Colouring colouring_ = Colouring::State;
    /// Sorted by box and time.
    std::vector<Reading> readings_;
    double lowest_ = 0;
    double highest_ = 0;
    double median_ = 0;
};

} // namespace retrograde::graph
