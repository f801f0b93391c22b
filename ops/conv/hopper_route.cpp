#include "ops/conv/hopper_route.h"

#include <algorithm>

#include "ops/common/integers.h"
#include "ops/common/reasons.h"

namespace hotops::ops::conv {
namespace {

/// The time of cuDNN's convolution on an H100, as it typically is over some 500 random layers.
/// Each term is in microseconds.
struct StockModel {
  double start;
  double per_megaflop;            ///< With the output channels rounded up to 64.
  double per_unaligned_megaflop;  ///< More, if the input channels are no multiple of 8.
  double per_megabyte;
  double per_step;  ///< Of K.
  /// Its kernels want one layout, and tensors in the other are transposed around them.
  double transposing_start;
  double per_transposed_megabyte;
};

constexpr StockModel kFp32{12.1, 0.0219, 0.0086, 0.139, 0.0177, 2.2, 0.662};
constexpr StockModel kTf32{10.2, 0.0031, 0.0098, 0.208, 0.0021, 5.6, 0.377};
/// cuDNN hardly ever takes less than this share of that.
constexpr double kStockAtBest = 0.65;

// What ours takes beyond its plan's estimate, in microseconds: for each chunk that is gathered one
// element at a time, for each further line of the cache that a warp's copy touches then, and for
// each column of a tile that is stored in planes of an odd size.
constexpr double kGatherChunk = 0.24;
constexpr double kGatherLine = 0.053;
constexpr double kOddPlaneColumn = 0.026;

// An element-wise pass, in microseconds and bytes per microsecond.
constexpr double kPassLaunch = 3;
constexpr double kPassRate = 2.8e6;

/// Channels-last spares cuDNN's TF32 kernels two transposes, and lets ours gather 16 bytes at a
/// time. But the weights must be reordered at each call, which fewer input pixels than these do not
/// pay for.
constexpr double kChannelsLastPixels = 1.5e6;

/// What HOTOPS_TENSOR_CORES=always allows beyond the usual limit, since small operands are padded.
constexpr double kForcedScratch = 1 << 30;

double real(int64_t number) { return static_cast<double>(number); }

double input_elements(const Problem& p) {
  double count = real(p.batch) * real(p.in_channels);
  for (const Axis& axis : p.axes) count *= real(axis.inputs);
  return count;
}

double result_bytes(const Problem& p) { return 4 * real(p.pixels()) * real(p.channels()); }
double weight_bytes(const Problem& p) { return 4 * real(p.channels()) * real(p.depth()); }

double stock_microseconds(const Problem& p, const Gpu& gpu, bool in_tf32) {
  const StockModel& model = in_tf32 ? kTf32 : kFp32;
  const bool is_plain_product = std::ranges::all_of(
      p.axes, [](const Axis& axis) { return axis.taps == 1 && axis.stride == 1; });
  const bool is_last = p.is_channels_last && !p.changes_layout;
  const bool transposes = in_tf32 ? !is_last && !is_plain_product : is_last;
  const double megaflops = 2e-6 * real(p.pixels()) * real(round_up(p.channels(), 64)) *
                           real(p.depth()) /
                           (in_tf32 ? gpu.rates.fp16 / Rates{}.fp16 : gpu.rates.relative_fp32());
  const double megabytes = 1e-6 * (4 * input_elements(p) + weight_bytes(p) + result_bytes(p)) /
                           gpu.rates.relative_memory();
  return model.start + model.per_step * real(p.depth()) + model.per_megabyte * megabytes +
         megaflops *
             (model.per_megaflop + (p.in_channels % 8 == 0 ? 0 : model.per_unaligned_megaflop)) +
         (transposes ? model.transposing_start + model.per_transposed_megabyte * megabytes : 0);
}

double our_microseconds(const Problem& p, const HopperRoute& route, const Gpu& gpu) {
  const split::Plan& plan = route.plan;
  const double waves = real(plan.units_in(plan.row_tiles)) * split::kClusterBlocks / gpu.sm_count;
  double time = plan.microseconds + (route.reorders_weight ? kPassLaunch : 0);
  if (!route.unfolding.in_fours) {
    time += std::max(waves * plan.chunks, real(plan.longest_unit())) *
            (kGatherChunk + kGatherLine * (route.unfolding.lines - 1));
  }
  if (!p.is_channels_last && p.plane() % 2 != 0)
    time += std::max(waves * plan.slices, 1.0) * plan.tile_columns * kOddPlaneColumn;
  return time;
}

/// Whether ours should beat cuDNN followed by our one pass for the epilogue, and is sure to beat it
/// followed by stock's pass for each step. Both sides must read a residual.
bool wins(const Problem& p, const HopperRoute& route, const Gpu& gpu, bool in_tf32) {
  const double pass = kPassLaunch + 2 * result_bytes(p) / (kPassRate * gpu.rates.relative_memory());
  const auto& [bias, mean, variance, eps, scale, shift] = p.terms;
  const bool activates = !p.activation.is_none();
  const int steps = !!bias + (mean ? 1 : !!scale + !!shift) + !!p.residual + activates;
  const double stock = stock_microseconds(p, gpu, in_tf32);
  return our_microseconds(p, route, gpu) - (p.changes_layout ? pass : 0) <
         std::min(stock + pass, kStockAtBest * stock + steps * pass);
}

}  // namespace

split::Shape shape_of(const Problem& p) {
  return {.m = p.pixels(),
          .n = p.channels(),
          .k = p.depth(),
          .plane = static_cast<int>(p.is_channels_last ? 1 : p.plane()),
          .a_share = static_cast<float>(input_elements(p) / (real(p.pixels()) * real(p.depth())))};
}

std::variant<HopperRoute, const char*> choose_hopper_route(const Problem& problem, const Gpu& gpu,
                                                           bool allows_tf32, Switch setting) {
  if (!gpu.has_hopper_kernels) return reasons::kDevice;
  if (setting == Switch::kNever) return reasons::kSwitch;
  if (problem.groups > 1 || !is_aligned(problem.residual, 16) ||
      std::max(problem.pixels(), problem.depth()) > split::kMaxSize)
    return reasons::kInput;

  HopperRoute route;
  Problem ordered = problem;
  ordered.is_weight_channels_last = problem.channel_pitch == 1;
  route.reorders_weight = ordered.is_weight_channels_last != problem.is_weight_channels_last &&
                          problem.taps() > 1 && problem.in_channels > 1;
  const std::optional<Unfolding> unfolding = unfold(ordered);
  if (!unfolding) return reasons::kInput;
  route.unfolding = *unfolding;

  const double scratch = 2 * (4 * input_elements(problem) + weight_bytes(problem)) -
                         (route.reorders_weight ? weight_bytes(problem) : 0) +
                         (setting == Switch::kAlways ? kForcedScratch : 0);
  const std::optional<split::Plan> plan = split::best_plan(
      shape_of(problem), gpu, {.max_scratch_bytes = scratch, .tiles = split::kGatherTiles});
  if (!plan) return reasons::kSize;
  route.plan = *plan;
  if (setting == Switch::kAlways || wins(problem, route, gpu, allows_tf32)) return route;
  return allows_tf32 && wins(problem, route, gpu, /*in_tf32=*/false) ? reasons::kTf32
                                                                     : reasons::kSize;
}

bool starts_channels_last(const Problem& first, const Gpu& gpu, bool allows_tf32) {
  const double pixels = input_elements(first) / real(first.in_channels);
  // cuDNN's FP32 kernels want planes, so without TF32 a network with grouped layers would lose.
  return gpu.has_hopper_kernels && allows_tf32 && first.kind == Kind::kProduct &&
         pixels >= kChannelsLastPixels;
}

}  // namespace hotops::ops::conv
