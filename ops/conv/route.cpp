#include "ops/conv/route.h"

#include <algorithm>
#include <cmath>

#include "ops/common/integers.h"
#include "ops/common/reasons.h"
#include "ops/conv/cpu/convolve.h"
#include "ops/conv/cuda/slide_plan.h"
#include "ops/conv/hopper_route.h"

namespace hotops::ops::conv {
namespace {

bool fits_the_kernels(const Problem& problem) {
  const auto is_short = [](const Axis& axis) { return axis.taps <= cpu::kMostTaps; };
  return problem.kind != Kind::kTransposed && std::ranges::all_of(problem.axes, is_short) &&
         problem.depth() <= (problem.kind == Kind::kProduct ? cpu::kMostDepth : cpu::kChunk);
}

double real(int64_t number) { return static_cast<double>(number); }

/// The masked loads that fetch one tap for all pixels: one for each vector, and one more wherever
/// the windows are not evenly spaced.
double loads_per_tap(const Problem& problem, int64_t lanes) {
  const bool keeps_shape = std::ranges::all_of(problem.axes, [](const Axis& axis) {
    return axis.stride == 1 && axis.outputs == axis.inputs;
  });
  const int64_t run = keeps_shape ? problem.plane() : problem.axes[2].outputs;
  return real(ceil_div(problem.pixels(), lanes) + (run % lanes == 0 ? 0 : problem.pixels() / run));
}

/// Times are in vector multiply-adds, fitted to the layers of `scripts/bench conv-cpu-sweep`. Our
/// vectors hold pixels, and stock's hold channels, for which it reorders x, y and the weight.
bool wins(const Problem& problem, int64_t lanes) {
  const int64_t stride = problem.axes[2].stride;
  const double loads = loads_per_tap(problem, lanes);
  const double vectors = real(problem.pixels()) / real(lanes);
  // Both are for one term of one group.
  double ours = 0;
  double stock = 0;
  if (problem.kind == Kind::kProduct) {
    ours = loads * (stride == 1 ? 6 : 10) +
           std::ceil(vectors) * real(round_up(problem.out_channels, ops::cpu::kRowStep));
    stock = 1.05 * vectors * real(round_up(problem.out_channels, lanes));
  } else {
    const double waste = real(round_up(problem.groups, cpu::kChannelStep)) / real(problem.groups);
    ours = waste * loads * (stride == 1 ? 3 : stride == 2 ? 5 : 18);
    // Stock's pooling takes one element at a time.
    stock = problem.kind == Kind::kDepthwise ? 1.5 * vectors : 8 * real(problem.pixels());
  }
  const double terms = real(problem.groups) * real(problem.depth());
  double inputs = real(problem.batch * problem.groups * problem.in_channels);
  for (const Axis& axis : problem.axes) inputs *= real(axis.inputs);
  const double reordering = 1.5 * real(problem.channels()) * real(problem.pixels()) + 0.5 * inputs +
                            terms * real(problem.out_channels) + 1e5;
  return terms * ours < terms * stock + reordering * 16 / real(lanes);
}

}  // namespace

const char* why_stock(const Problem& problem, ops::cpu::Isa isa, Switch setting) {
  if (setting == Switch::kNever) return reasons::kSwitch;
  if (!fits_the_kernels(problem)) return reasons::kInput;
  if (setting == Switch::kAlways) return nullptr;
  if (isa == ops::cpu::Isa::kBaseline) return reasons::kDevice;
  return wins(problem, isa == ops::cpu::Isa::kAvx512 ? 16 : 8) ? nullptr : reasons::kSize;
}

const char* why_not_slide(const Problem& problem) {
  const bool slides = problem.kind == Kind::kDepthwise || problem.kind == Kind::kMaxPool;
  constexpr int64_t kMostTerms = 2048;  // They add up in one chain, whose error nears the bound.
  const bool is_accurate = problem.kind != Kind::kDepthwise || problem.depth() <= kMostTerms;
  return slides && is_accurate && cuda::fits_slide_kernels(problem) ? nullptr : reasons::kInput;
}

bool beats_compiled_code(Problem problem, bool saves_a_pass, const Gpu& gpu, bool allows_tf32,
                         Switch setting) {
  if (problem.kind == Kind::kDepthwise)
    return !std::holds_alternative<cuda::LoopPlan>(cuda::plan_slide(problem, gpu));
  // A compiler makes one pass of all the steps, so an activation stands for any number of them.
  if (saves_a_pass) problem.activation.common = Activation::kRelu;
  return std::holds_alternative<HopperRoute>(
      choose_hopper_route(problem, gpu, allows_tf32, setting));
}

}  // namespace hotops::ops::conv
