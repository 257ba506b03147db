// Convolution as matrix products.
//
// A *line* is one row of output positions: a sample, a depth and a height. A *tile* is a run of lines, which may
// cross samples. For each tile, the input patches are unfolded into a matrix with a column per output position.
// Tiles keep that matrix in cache for large images, and keep the product wide for small ones.
#include "core/kernels/parallel.h"
#include "core/kernels/typed.h"

#include <algorithm>
#include <vector>

namespace retrograde {
namespace {

constexpr int64_t kTileColumns = 768;
constexpr int64_t kOutside = -1;

void gemm(int64_t m, int64_t n, int64_t k, const float* a, RgStrides aStrides, const float* b, RgStrides bStrides,
          float beta, float* c) {
    rg_gemm_f32(m, n, k, 1, a, aStrides, b, bStrides, beta, c, {n, 1});
}

void gemm(int64_t m, int64_t n, int64_t k, const double* a, RgStrides aStrides, const double* b, RgStrides bStrides,
          double beta, double* c) {
    rg_gemm_f64(m, n, k, 1, a, aStrides, b, bStrides, beta, c, {n, 1});
}

/// Reused between calls, since fresh memory would be page-faulted in each time.
template <class T, int Purpose>
T* scratch(int64_t count) {
    thread_local std::vector<T> buffer;
    buffer.resize(std::max<size_t>(buffer.size(), count));
    return buffer.data();
}

int64_t inputPosition(const RgAxis& axis, int64_t output, int64_t tap) {
    const int64_t position = output * axis.stride - axis.padding + tap * axis.dilation;
    return position >= 0 && position < axis.input ? position : kOutside;
}

/// The outputs along the width whose tap falls inside the input, and where the first of them reads.
struct Span {
    int64_t begin = 0;
    int64_t count = 0;
    int64_t source = 0;
};

Span spanOf(const RgAxis& axis, int64_t tap) {
    const int64_t shift = tap * axis.dilation - axis.padding;
    const auto firstAtOrAfter = [&](int64_t position) {
        return std::clamp<int64_t>((position - shift + axis.stride - 1) / axis.stride, 0, axis.output);
    };
    const int64_t begin = firstAtOrAfter(0);
    return {begin, firstAtOrAfter(axis.input) - begin, begin * axis.stride + shift};
}

struct Sizes {
    explicit Sizes(const RgConvolution& shape) {
        for (const RgAxis& axis : shape.axes) {
            inputPlane *= axis.input;
            outputPlane *= axis.output;
            taps *= axis.kernel;
        }
        patch = taps * shape.inputChannels;
        linesPerSample = shape.axes[0].output * shape.axes[1].output;
    }

    int64_t inputPlane = 1;
    int64_t outputPlane = 1;
    int64_t taps = 1;
    int64_t patch = 0;
    int64_t linesPerSample = 0;
};

class Tile {
public:
    Tile(const RgConvolution& shape, int64_t firstLine, int64_t lines)
        : shape_(shape), sizes_(shape), width_(shape.axes[2]), firstLine_(firstLine), lines_(lines) {
        const RgAxis& depth = shape.axes[0];
        const RgAxis& height = shape.axes[1];
        const int64_t sampleSize = shape.groups * shape.inputChannels * sizes_.inputPlane;
        sources_.reserve(depth.kernel * height.kernel * lines);
        for (int64_t tap = 0; tap < depth.kernel * height.kernel; ++tap) {
            for (int64_t line = firstLine; line < firstLine + lines; ++line) {
                const int64_t z = inputPosition(depth, line / height.output % depth.output, tap / height.kernel);
                const int64_t y = inputPosition(height, line % height.output, tap % height.kernel);
                const int64_t start = line / sizes_.linesPerSample * sampleSize + (z * height.input + y) * width_.input;
                sources_.push_back(z == kOutside || y == kOutside ? kOutside : start);
            }
        }
        spans_.reserve(width_.kernel);
        for (int64_t tap = 0; tap < width_.kernel; ++tap) {
            spans_.push_back(spanOf(width_, tap));
        }
    }

    int64_t columns() const { return lines_ * width_.output; }

    template <class T>
    void unfold(int64_t group, const T* input, T* patches) const {
        forEachPatchRow(group, [&](int64_t row, int64_t plane, const int64_t* sources, Span span) {
            T* to = patches + row * columns();
            std::fill_n(to, columns(), T{0});
            for (int64_t line = 0; line < lines_; ++line, to += width_.output) {
                if (sources[line] != kOutside && span.count > 0) {
                    copyStrided(input + plane + sources[line] + span.source, span.count, to + span.begin);
                }
            }
        });
    }

    /// The transpose of unfold: adds each patch back to where it came from.
    template <class T>
    void fold(int64_t group, const T* patches, T* input) const {
        forEachPatchRow(group, [&](int64_t row, int64_t plane, const int64_t* sources, Span span) {
            const T* from = patches + row * columns();
            for (int64_t line = 0; line < lines_; ++line, from += width_.output) {
                if (sources[line] != kOutside && span.count > 0) {
                    addStrided(from + span.begin, span.count, input + plane + sources[line] + span.source);
                }
            }
        });
    }

    /// Copies the tile's part of the output into a matrix with a row per channel.
    template <class T>
    void gather(int64_t group, const T* output, T* matrix) const {
        forEachOutputRun(group, [&](int64_t inOutput, int64_t inMatrix, int64_t count) {
            std::copy_n(output + inOutput, count, matrix + inMatrix);
        });
    }

    template <class T>
    void scatter(int64_t group, const T* matrix, T* output) const {
        forEachOutputRun(group, [&](int64_t inOutput, int64_t inMatrix, int64_t count) {
            std::copy_n(matrix + inMatrix, count, output + inOutput);
        });
    }

private:
    template <class T>
    void copyStrided(const T* __restrict from, int64_t count, T* __restrict to) const {
        const int64_t stride = width_.stride;
        if (stride == 1) {
            std::copy_n(from, count, to);
            return;
        }
        for (int64_t at = 0; at < count; ++at) {
            to[at] = from[at * stride];
        }
    }

    template <class T>
    void addStrided(const T* __restrict from, int64_t count, T* __restrict to) const {
        const int64_t stride = width_.stride;
        if (stride == 1) {
            for (int64_t at = 0; at < count; ++at) {
                to[at] += from[at];
            }
            return;
        }
        for (int64_t at = 0; at < count; ++at) {
            to[at * stride] += from[at];
        }
    }

    /// Threads take whole channels, so no two of them write to the same input element.
    template <class Visit>
    void forEachPatchRow(int64_t group, Visit visit) const {
        parallelFor(shape_.inputChannels, grainFor(sizes_.taps * columns()), [&](int64_t begin, int64_t end) {
            for (int64_t channel = begin; channel < end; ++channel) {
                const int64_t plane = (group * shape_.inputChannels + channel) * sizes_.inputPlane;
                for (int64_t tap = 0; tap < sizes_.taps; ++tap) {
                    visit(channel * sizes_.taps + tap, plane, &sources_[tap / width_.kernel * lines_],
                          spans_[tap % width_.kernel]);
                }
            }
        });
    }

    template <class Visit>
    void forEachOutputRun(int64_t group, Visit visit) const {
        for (int64_t line = 0; line < lines_;) {
            const int64_t sample = (firstLine_ + line) / sizes_.linesPerSample;
            const int64_t inSample = (firstLine_ + line) % sizes_.linesPerSample;
            const int64_t run = std::min(lines_ - line, sizes_.linesPerSample - inSample);
            for (int64_t channel = 0; channel < shape_.outputChannels; ++channel) {
                const int64_t plane = (sample * shape_.groups + group) * shape_.outputChannels + channel;
                visit(plane * sizes_.outputPlane + inSample * width_.output, channel * columns() + line * width_.output,
                      run * width_.output);
            }
            line += run;
        }
    }

    RgConvolution shape_;
    Sizes sizes_;
    RgAxis width_;
    int64_t firstLine_;
    int64_t lines_;
    /// For each tap in depth and height, then each line: the offset of the input row that it reads.
    std::vector<int64_t> sources_;
    std::vector<Span> spans_;
};

/// Calls step(tile, group, patches, results) with scratch matrices of the tile's width.
template <class T, class Step>
void forEachTile(const RgConvolution& shape, Step step) {
    const Sizes sizes(shape);
    if (shape.batch * sizes.outputPlane == 0) {
        return;
    }
    const int64_t lines = shape.batch * sizes.linesPerSample;
    const int64_t tiles = std::min(lines, (lines * shape.axes[2].output + kTileColumns - 1) / kTileColumns);
    const int64_t groupCost = shape.batch * sizes.outputPlane * sizes.patch;
    parallelFor(shape.groups, grainFor(groupCost), [&](int64_t firstGroup, int64_t lastGroup) {
        for (int64_t index = 0; index < tiles; ++index) {
            const int64_t first = lines * index / tiles;
            const Tile tile(shape, first, lines * (index + 1) / tiles - first);
            T* patches = scratch<T, 0>(sizes.patch * tile.columns());
            T* results = scratch<T, 1>(shape.outputChannels * tile.columns());
            for (int64_t group = firstGroup; group < lastGroup; ++group) {
                step(tile, group, patches, results);
            }
        }
    });
}

template <class T>
void forward(const RgConvolution* shape, const T* input, const T* weight, T* output) {
    const int64_t patch = Sizes(*shape).patch;
    const int64_t channels = shape->outputChannels;
    forEachTile<T>(*shape, [&](const Tile& tile, int64_t group, T* patches, T* results) {
        const int64_t columns = tile.columns();
        tile.unfold(group, input, patches);
        gemm(channels, columns, patch, weight + group * channels * patch, {patch, 1}, patches, {columns, 1}, 0,
             results);
        tile.scatter(group, results, output);
    });
}

template <class T>
void gradInput(const RgConvolution* shape, const T* gradOutput, const T* weight, T* result) {
    const Sizes sizes(*shape);
    const int64_t patch = sizes.patch;
    const int64_t channels = shape->outputChannels;
    std::fill_n(result, shape->batch * shape->groups * shape->inputChannels * sizes.inputPlane, T{0});
    forEachTile<T>(*shape, [&](const Tile& tile, int64_t group, T* patches, T* grads) {
        const int64_t columns = tile.columns();
        tile.gather(group, gradOutput, grads);
        gemm(patch, columns, channels, weight + group * channels * patch, {1, patch}, grads, {columns, 1}, 0, patches);
        tile.fold(group, patches, result);
    });
}

template <class T>
void gradWeight(const RgConvolution* shape, const T* gradOutput, const T* input, T* result) {
    const int64_t patch = Sizes(*shape).patch;
    const int64_t channels = shape->outputChannels;
    std::fill_n(result, shape->groups * channels * patch, T{0});
    forEachTile<T>(*shape, [&](const Tile& tile, int64_t group, T* patches, T* grads) {
        const int64_t columns = tile.columns();
        tile.gather(group, gradOutput, grads);
        tile.unfold(group, input, patches);
        gemm(channels, patch, columns, grads, {columns, 1}, patches, {1, columns}, 1,
             result + group * channels * patch);
    });
}

} // namespace
} // namespace retrograde

using namespace retrograde;

void rg_convolution(RgType type, const RgConvolution* shape, const void* input, const void* weight, void* output) {
    callTyped<forward<float>, forward<double>>(type, shape, input, weight, output);
}

void rg_convolution_grad_input(RgType type, const RgConvolution* shape, const void* gradOutput, const void* weight,
                               void* result) {
    callTyped<gradInput<float>, gradInput<double>>(type, shape, gradOutput, weight, result);
}

void rg_convolution_grad_weight(RgType type, const RgConvolution* shape, const void* gradOutput, const void* input,
                                void* result) {
    callTyped<gradWeight<float>, gradWeight<double>>(type, shape, gradOutput, input, result);
}
