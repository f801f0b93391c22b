#include "ops/conv/cuda/slide_plan.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "ops/common/integers.h"

namespace hotops::ops::conv::cuda {
namespace {

constexpr int64_t kMostCount = int64_t{1} << 30;
constexpr int64_t kMostSharedFloats = 12 << 10;  // What a block gets on any GPU, without asking.
constexpr int64_t kLanes = 32;
constexpr int64_t kShortBand = 4;
constexpr int64_t kMostBands = 32;  // Of a plane, in a StripPlan.

bool is_absent(const Axis& axis) { return axis.inputs == 1 && axis.taps == 1 && axis.padding == 0; }

template <class Kernels>
std::optional<int> find_kernel(const Kernels& kernels, const Problem& problem, const Axis& height,
                               const Axis& width) {
  const Axis& depth = problem.axes[0];
  const bool is_deep = !is_absent(depth);
  if (is_deep && (depth.stride != 1 || depth.outputs != depth.inputs)) return std::nullopt;
  for (int i = 0; i < std::ssize(kernels); ++i) {
    const Window& window = kernels[i].window;
    const auto steps_alike = [&](const Axis& axis) {
      return axis.stride == window.stride && axis.dilation == 1;
    };
    const bool is_square =
        height.taps == window.taps && width.taps == window.taps && steps_alike(width);
    if (problem.kind == window.kind && is_deep == window.is_deep && steps_alike(height) &&
        (is_square || window.taps == kAnyTaps))
      return i;
  }
  return std::nullopt;
}

bool is_contiguous(const Problem& problem) {
  int64_t dense = 1;
  const auto follows = [&](int64_t size, int64_t pitch) {
    const bool is_next = size == 1 || pitch == dense;
    dense *= size;
    return is_next;
  };
  const auto& [depth, height, width] = problem.axes;
  return follows(width.inputs, width.pitch) && follows(height.inputs, height.pitch) &&
         follows(depth.inputs, depth.pitch) && follows(problem.groups, problem.channel_pitch) &&
         follows(problem.batch, problem.batch_pitch);
}

bool has_channel_packs(const Problem& problem) {
  const auto keeps_packs = [](int64_t size, int64_t pitch) { return size == 1 || pitch % 4 == 0; };
  const auto& [depth, height, width] = problem.axes;
  return problem.channel_pitch == 1 && problem.groups % 4 == 0 && is_aligned(problem.x, 16) &&
         keeps_packs(width.inputs, width.pitch) && keeps_packs(height.inputs, height.pitch) &&
         keeps_packs(problem.batch, problem.batch_pitch);
}

/// As many bands in a block as its threads and shared memory allow, if that is any.
std::optional<TilePlan> plan_tiles(const Problem& problem) {
  const bool is_row = is_absent(problem.axes[1]);
  const Axis &height = problem.axes[is_row ? 2 : 1], &width = problem.axes[is_row ? 1 : 2];
  const std::optional<int> index = find_kernel(kTileKernels, problem, height, width);
  if (!index || !is_contiguous(problem) || !is_aligned(problem.residual, 16)) return std::nullopt;
  const TileKernel& kernel = kTileKernels[*index];
  const int64_t strips = ceil_div(width.outputs, kernel.columns);
  const int64_t bands = ceil_div(height.outputs, kernel.rows);
  if (strips > kMostTileThreads) return std::nullopt;
  const int64_t band_inputs = kernel.rows * height.stride;
  // From a plane's last band to the next plane's first, x may have more rows than between others.
  const int64_t skipped = std::max<int64_t>(height.inputs - bands * band_inputs, 0);
  const int64_t overlap = height.taps - height.stride;
  for (int64_t count = std::max<int64_t>(kernel.threads / strips, 1); count > 0; --count) {
    const int64_t planes = 1 + ceil_div(count - 1, bands);
    const int64_t rows = count * band_inputs + overlap + (planes - 1) * skipped;
    const int64_t read = std::min(rows, planes * height.inputs) * width.inputs;
    const int64_t written = std::min(count * kernel.rows, planes * height.outputs) * width.outputs;
    const int64_t staged = std::max(read, written) + 3;  // Either may start inside a pack.
    const int64_t weights =
        problem.kind == Kind::kDepthwise ? planes * height.taps * width.taps : 0;
    if (staged + weights > kMostSharedFloats) continue;
    return TilePlan{*index,
                    height,
                    width,
                    static_cast<int>(strips),
                    static_cast<int>(bands),
                    static_cast<int>(count),
                    static_cast<int>(staged),
                    static_cast<int>(weights)};
  }
  return std::nullopt;
}

/// More bands keep more SMs busy, but each repeats the rows that it shares with the one before.
std::optional<StripPlan> plan_strips(const Problem& problem, const Gpu& gpu) {
  const Axis &height = problem.axes[1], &width = problem.axes[2];
  const std::optional<int> index = find_kernel(kStripKernels, problem, height, width);
  if (!index || !has_channel_packs(problem)) return std::nullopt;
  const StripKernel& kernel = kStripKernels[*index];
  const int64_t strips = ceil_div(width.outputs, kernel.columns);
  const int64_t extra_rows = ceil_div(height.taps, height.stride) + 1;  // Two are for setting up.
  int64_t best_rows = height.outputs;
  int64_t least_time = std::numeric_limits<int64_t>::max();
  for (int64_t bands = 1; bands <= std::min(height.outputs, kMostBands); ++bands) {
    const int64_t rows = ceil_div(height.outputs, bands);
    const int64_t blocks =
        ceil_div(problem.groups, kLanes) * ceil_div(problem.batch * bands * strips, kStripWarps);
    const int64_t waves = ceil_div(blocks, int64_t{gpu.sm_count} * kernel.blocks);
    if (const int64_t time = waves * (rows + extra_rows); time < least_time) {
      least_time = time;
      best_rows = rows;
    }
  }
  // A small plane is close together as it is.
  if (kernel.is_memory_bound && height.outputs > 4 * kShortBand)
    best_rows = std::min(best_rows, kShortBand);
  return StripPlan{*index, static_cast<int>(strips), static_cast<int>(best_rows)};
}

LoopPlan plan_loops(const Problem& problem, const Gpu& gpu) {
  constexpr int64_t kBusyThreads = 1024;  // Of an SM. Fewer do not hide the loads' latency.
  const bool is_few =
      problem.axes[2].outputs < kLoopResults[0] - 1 ||
      problem.pixels() * problem.channels() < kLoopResults[0] * kBusyThreads * gpu.sm_count;
  return {is_few ? 1 : 0};
}

}  // namespace

bool fits_slide_kernels(const Problem& problem) {
  const auto is_short = [](const Axis& axis) {
    return axis.inputs < kMostCount / 2 && axis.taps * axis.dilation < kMostCount / 2;
  };
  return std::ranges::all_of(problem.axes, is_short) && problem.axes[2].pitch < kMostCount / 4 &&
         problem.pixels() * problem.channels() < kMostCount &&
         problem.taps() * problem.channels() < kMostCount / 2;
}

SlidePlan plan_slide(const Problem& problem, const Gpu& gpu) {
  const auto or_loops = [&](const auto& plan) {
    return plan ? SlidePlan(*plan) : plan_loops(problem, gpu);
  };
  return problem.is_channels_last ? or_loops(plan_strips(problem, gpu))
                                  : or_loops(plan_tiles(problem));
}

}  // namespace hotops::ops::conv::cuda
