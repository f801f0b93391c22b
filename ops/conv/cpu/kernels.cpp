// Compiled once per instruction set.
#include "ops/conv/cpu/kernels.h"

#include <limits>
#include <utility>

#include "ops/common/cpu/activate.h"
#include "ops/common/cpu/elements.h"

namespace hotops::ops::conv::cpu::HOTOPS_ISA {
namespace {

using namespace ops::cpu::HOTOPS_ISA;

constexpr int kWidth = kLanes<float>;
constexpr int64_t kPanel = kPanelVectors * kWidth;

/// Reads every `stride`th float into the given lanes, and zeros into the others, whose addresses it
/// does not touch. kStride is that stride, or 0 for any.
template <int kStride>
class Fetch {
 public:
  Fetch(uint32_t lanes, int64_t stride) : lanes_(lanes), stride_(static_cast<int32_t>(stride)) {
    if constexpr (kStride == 2) {  // Bit i moves to bit 2i.
      lanes_ = (lanes_ | lanes_ << 8) & 0x00ff00ff;
      lanes_ = (lanes_ | lanes_ << 4) & 0x0f0f0f0f;
      lanes_ = (lanes_ | lanes_ << 2) & 0x33333333;
      lanes_ = (lanes_ | lanes_ << 1) & 0x55555555;
    }
  }

  Floats operator()(const float* from) const {
    if constexpr (kStride == 1) {
      return load_lanes(from, lanes_);
    } else if constexpr (kStride == 2) {
      const Floats low = load_lanes(from, lanes_);
      const Floats high = load_lanes(from + kWidth, lanes_ >> kWidth);
      return [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
        return __builtin_shufflevector(low, high, 2 * kLane...);
      }(std::make_integer_sequence<int, kWidth>{});
    } else {
      return gather_lanes(from, stride_, lanes_);
    }
  }

 private:
  uint32_t lanes_;
  int32_t stride_;
};

/// Goes through a window's taps in the weight's order, and round again.
class Tap {
 public:
  Tap(const Problem& problem, int64_t index)
      : a_(problem.axes[0]),
        b_(problem.axes[1]),
        c_(problem.axes[2]),
        i_(index / (b_.taps * c_.taps)),
        j_(index / c_.taps % b_.taps),
        k_(index % c_.taps) {}

  /// From the window's first tap.
  int64_t offset() const {
    return i_ * a_.dilation * a_.pitch + j_ * b_.dilation * b_.pitch + k_ * c_.dilation;
  }

  uint32_t lanes_inside(const Windows& windows, int64_t run) const {
    const Lanes* const inside = windows.inside + run * (a_.taps + b_.taps + c_.taps);
    return inside[i_] & inside[a_.taps + j_] & inside[a_.taps + b_.taps + k_];
  }

  /// Returns whether that was the last.
  bool advance() {
    if (++k_ < c_.taps) return false;
    k_ = 0;
    if (++j_ < b_.taps) return false;
    j_ = 0;
    if (++i_ < a_.taps) return false;
    i_ = 0;
    return true;
  }

 private:
  const Axis a_, b_, c_;
  int64_t i_, j_, k_;
};

template <class Use>
void with_stride(const Problem& problem, Use use) {
  const int64_t stride = problem.axes[2].stride;
  if (stride == 1) return use(std::integral_constant<int, 1>{});
  if (stride == 2) return use(std::integral_constant<int, 2>{});
  use(std::integral_constant<int, 0>{});
}

/// The innermost loop goes through the channels, for which a tap has the same mask.
[[gnu::flatten]] void unfold(const Problem& problem, const Windows& windows, int64_t group,
                             Range terms, float* panels) {
  const int64_t taps = problem.taps();
  const int64_t pitch = problem.channel_pitch;
  with_stride(problem, [&](auto stride) {
    const float* channel = problem.x + (group * problem.in_channels + terms.begin / taps) * pitch;
    Tap tap(problem, terms.begin % taps);
    for (int64_t first = 0; first < terms.size() && first < taps; ++first) {
      for (int64_t i = 0; i < windows.count; ++i) {
        const Run run = windows.runs[i];
        const Fetch<stride> fetch(tap.lanes_inside(windows, i), problem.axes[2].stride);
        const float* from = channel + run.offset + tap.offset();
        float* const to = panels + run.vector / kPanelVectors * kChunk * kPanel +
                          run.vector % kPanelVectors * kWidth;
        for (int64_t term = first; term < terms.size(); term += taps, from += pitch) {
          float* const row = to + term * kPanel;
          store(row, run.is_first ? fetch(from) : fetch(from) + load<Floats>(row));
        }
      }
      if (tap.advance()) channel += pitch;
    }
  });
}

/// Takes `step(total, value, lanes, tap, channel)` through each window, from `start`. A run leaves
/// the lanes of the others as they are.
template <class Step>
void reduce_windows(const Problem& problem, const Windows& windows, const Tile& tile, float start,
                    Step step) {
  const int64_t taps = problem.taps();
  const float* planes[kChannelStep];
  for (int64_t c = 0; c < kChannelStep; ++c)
    planes[c] = problem.x + tile.channel_or_last(tile.channels.begin + c) * problem.channel_pitch;
  with_stride(problem, [&](auto stride) {
    Tap tap(problem, 0);
    Floats totals[kChannelStep] = {};
    for (int64_t i = 0; i < windows.count; ++i) {
      const Run run = windows.runs[i];
      for (Floats& total : totals) total = run.is_first ? splat(start) : total;
      for (int64_t index = 0; index < taps; ++index, tap.advance()) {
        const uint32_t lanes = tap.lanes_inside(windows, i);
        const Fetch<stride> fetch(lanes, problem.axes[2].stride);
        const int64_t offset = run.offset + tap.offset();
        for (int64_t c = 0; c < kChannelStep; ++c)
          totals[c] = step(totals[c], fetch(planes[c] + offset), lanes, index, c);
      }
      for (int64_t c = 0; c < kChannelStep; ++c)
        store(tile.sums + c * tile.pitch + run.vector * kWidth, totals[c]);
    }
  });
}

[[gnu::flatten]] void slide(const Problem& problem, const Windows& windows, const Tile& tile) {
  if (problem.kind == Kind::kMaxPool) {
    const auto larger = [](Floats most, Floats x, uint32_t lanes, int64_t, int64_t) {
      x = lane_signs(lanes) < 0 ? x : most;
      // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
      return x != x ? x : x > most ? x : most;
    };
    return reduce_windows(problem, windows, tile, -std::numeric_limits<float>::infinity(), larger);
  }
  const int64_t taps = problem.taps();
  float weights[kChunk][kChannelStep];
  for (int64_t c = 0; c < kChannelStep; ++c) {
    const float* const own = problem.weight + tile.channel_or_last(tile.channels.begin + c) * taps;
    for (int64_t tap = 0; tap < taps; ++tap) weights[tap][c] = own[tap];
  }
  const auto add = [&](Floats sum, Floats x, uint32_t lanes, int64_t tap, int64_t c) {
    return lane_signs(lanes) < 0 ? multiply_add(x, splat(weights[tap][c]), sum) : sum;
  };
  reduce_windows(problem, windows, tile, 0, add);
}

/// Calls `use` with the activation as a function. A NaN stays.
template <class Use>
void with_nonlinearity(const Nonlinearity& activation, Use use) {
  const auto relu6 = [](Floats x) { return clamp(x, Floats{}, splat(6.0F)); };
  const auto slope = static_cast<float>(activation.negative_slope);
  switch (activation.piecewise) {
    case Piecewise::kRelu6:
      return use(relu6);
    case Piecewise::kHardswish:
      return use([=](Floats x) { return x * relu6(x + 3) / 6; });
    case Piecewise::kLeakyRelu:
      return use([=](Floats x) { return x > 0 ? x : x * slope; });
    case Piecewise::kNone:
      return with_activation(activation.common, use);
  }
}

[[gnu::flatten]] void finish(const Problem& problem, const Affine* affine, const Tile& tile) {
  const int64_t plane = problem.plane();
  const int64_t channels = problem.channels();
  const float* const residual = problem.residual;
  float* const y = problem.y;
  with_nonlinearity(problem.activation, [&](auto activate) {
    for (int64_t first = tile.pixels.begin; first < tile.pixels.end;) {
      const int64_t image = first / plane;
      const int64_t end =
          (image + 1) * plane < tile.pixels.end ? (image + 1) * plane : tile.pixels.end;
      const float* sums = tile.sums + (first - tile.pixels.begin);
      for (int64_t channel = tile.channels.begin; channel < tile.channels.end; ++channel) {
        const Affine terms = affine[channel];
        const int64_t at = (image * channels + channel) * plane + first - image * plane;
        for_each_vector<float>(end - first, [&](int64_t i, auto count) {
          Floats v = multiply_add(read<float>(sums + i, count) + terms.bias, splat(terms.scale),
                                  splat(terms.shift));
          if (residual) v += read<float>(residual + at + i, count);
          write(y + at + i, activate(v), count);
        });
        sums += tile.pitch;
      }
      first = end;
    }
  });
}

}  // namespace

Kernels conv_kernels() { return {kWidth, unfold, multiply, slide, finish}; }

}  // namespace hotops::ops::conv::cpu::HOTOPS_ISA
