#include "ops/conv/cpu/windows.h"

#include <algorithm>

#include "ops/common/integers.h"

namespace hotops::ops::conv::cpu {
namespace {

Lanes lanes_of(int64_t begin, int64_t end) {
  return begin < end ? static_cast<Lanes>((1U << end) - (1U << begin)) : 0;
}

/// Which of `count` outputs in a row have a tap inside x, if that of the first is at `position`.
Lanes inside_row(const Axis& axis, int64_t position, int64_t count) {
  const auto outputs_before = [&](int64_t edge) {
    if (edge <= position) return int64_t{0};
    const bool is_far = edge - position > (count - 1) * axis.stride;
    return is_far ? count : ceil_div(edge - position, axis.stride);
  };
  return lanes_of(outputs_before(0), outputs_before(axis.inputs));
}

}  // namespace

Windows WindowFinder::find(Range pixels) {
  if (pixels.begin != pixels_.begin || pixels.end != pixels_.end) {
    pixels_ = pixels;
    list_runs();
  }
  return {runs_.data(), std::ssize(runs_), inside_.data()};
}

void WindowFinder::list_runs() {
  const auto& axes = problem_.axes;
  const Axis& row = axes[2];
  const size_t taps = axes[0].taps + axes[1].taps + row.taps;
  runs_.clear();
  inside_.clear();

  int64_t image = pixels_.begin;
  std::array<int64_t, 3> at{};
  for (int dim = 2; dim >= 0; --dim) {
    at[dim] = image % axes[dim].outputs;
    image /= axes[dim].outputs;
  }
  // Each round takes the pixels that share a vector and a row.
  int64_t lane = 0;
  int vector = 0;
  for (int64_t left = pixels_.size(); left > 0;) {
    const int64_t count = std::min({left, lanes_ - lane, row.outputs - at[2]});
    std::array<int64_t, 3> corner{};
    int64_t offset = image * problem_.batch_pitch - lane * row.stride;
    for (int dim = 0; dim < 3; ++dim) {
      corner[dim] = at[dim] * axes[dim].stride - axes[dim].padding;
      offset += corner[dim] * axes[dim].pitch;
    }
    if (lane == 0 || offset != runs_.back().offset) {
      runs_.push_back({offset, vector, lane == 0});
      inside_.resize(inside_.size() + taps);
    }
    Lanes* inside = &inside_[inside_.size() - taps];
    for (int dim = 0; dim < 2; ++dim) {
      for (int64_t tap = 0; tap < axes[dim].taps; ++tap, ++inside) {
        const int64_t position = corner[dim] + tap * axes[dim].dilation;
        if (position >= 0 && position < axes[dim].inputs) *inside |= lanes_of(lane, lane + count);
      }
    }
    for (int64_t tap = 0; tap < row.taps; ++tap)
      inside[tap] |= inside_row(row, corner[2] + tap * row.dilation, count) << lane;

    left -= count;
    lane += count;
    if (lane == lanes_) {
      lane = 0;
      ++vector;
    }
    at[2] += count;
    for (int dim = 2; dim >= 0 && at[dim] == axes[dim].outputs; --dim) {
      at[dim] = 0;
      ++(dim > 0 ? at[dim - 1] : image);
    }
  }
}

}  // namespace hotops::ops::conv::cpu
