#include <limits>

#include "cpp_tests/ops/cpu/support.h"
#include "ops/conv/cpu/convolve.h"

namespace hotops::ops::conv::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuConv, ChooseKernels, conv_kernels);

namespace {

/// One result before its epilogue, by the definition.
float window_of(const Problem& problem, int64_t image, int64_t channel, int64_t pixel) {
  const bool is_pool = problem.kind == Kind::kMaxPool;
  float total = is_pool ? -std::numeric_limits<float>::infinity() : 0;
  for (int64_t term = 0; term < problem.depth(); ++term) {
    const int64_t source =
        channel / problem.out_channels * problem.in_channels + term / problem.taps();
    int64_t offset = image * problem.batch_pitch + source * problem.channel_pitch;
    bool is_inside = true;
    for (int64_t dim = 2, tap = term, output = pixel; dim >= 0; --dim) {
      const Axis& axis = problem.axes[dim];
      const int64_t at =
          output % axis.outputs * axis.stride - axis.padding + tap % axis.taps * axis.dilation;
      is_inside = is_inside && at >= 0 && at < axis.inputs;
      offset += at * axis.pitch;
      tap /= axis.taps;
      output /= axis.outputs;
    }
    if (!is_inside) continue;
    const float x = problem.x[offset];
    total =
        is_pool ? std::max(total, x) : total + x * problem.weight[channel * problem.depth() + term];
  }
  return total;
}

Problem random_problem(std::mt19937& random) {
  const auto one_of = [&](std::vector<int64_t> choices) {
    return choices[random() % choices.size()];
  };
  Problem problem{.kind = static_cast<Kind>(one_of({0, 0, 1, 2})), .batch = one_of({1, 2, 5})};
  const bool is_product = problem.kind == Kind::kProduct;
  problem.groups = is_product ? one_of({1, 1, 2}) : one_of({1, 8, 11});
  problem.in_channels = is_product ? one_of({1, 3, 23}) : 1;
  problem.out_channels = is_product ? one_of({1, 5, 8, 21}) : 1;
  int64_t pitch = 1;
  for (int64_t dim = 2, first = one_of({0, 1, 1, 2}); dim >= first; --dim) {
    Axis& axis = problem.axes[dim];
    axis = {.taps = one_of({1, 2, 3, 3}),
            .stride = one_of({1, 1, 2, 3}),
            .padding = one_of({0, 1, 1, 3}),
            .dilation = one_of({1, 1, 2}),
            .pitch = pitch};
    const int64_t span = (axis.taps - 1) * axis.dilation + 1;
    axis.inputs = std::max(span - 2 * axis.padding,
                           1 + static_cast<int64_t>(random() % (first == 0   ? 5
                                                                : first == 1 ? 20
                                                                             : 400)));
    axis.outputs = (axis.inputs + 2 * axis.padding - span) / axis.stride + 1;
    pitch *= axis.inputs;
  }
  problem.channel_pitch = pitch;
  problem.batch_pitch = pitch * problem.groups * problem.in_channels;
  return problem;
}

TEST_P(CpuConv, RandomLayersEqualTheirDefinition) {
  std::mt19937 random(0);
  const auto numbers = [&](int64_t count) { return whole_numbers(count, random); };
  for (int round = 0; round < 250; ++round) {
    const ThreadCount threads(round % 3 + 1);
    Problem problem = random_problem(random);
    const int64_t channels = problem.channels(), plane = problem.plane();
    const auto x = numbers(problem.batch * problem.batch_pitch);
    const auto weight = numbers(channels * problem.depth());
    const auto bias = numbers(channels), scale = numbers(channels), shift = numbers(channels);
    const auto residual = numbers(channels * problem.pixels());
    std::vector<float> y(residual.size(), 0.5F);
    problem.x = x.data();
    problem.weight = weight.data();
    problem.terms = {.bias = bias.data(), .scale = scale.data(), .shift = shift.data()};
    problem.residual = residual.data();
    problem.y = y.data();
    convolve(problem, GetParam().choose);
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t c = i / plane % channels;
      const float sum = window_of(problem, i / plane / channels, c, i % plane);
      ASSERT_TRUE(same_value(y[i], (sum + bias[c]) * scale[c] + shift[c] + residual[i]))
          << "round " << round << ", element " << i;
    }
  }
}

}  // namespace
}  // namespace hotops::ops::conv::cpu
