// The choice is plain arithmetic, so it is tested here for every kind of CPU, and for a GPU.
#include <gtest/gtest.h>

#include "cpp_tests/ops/plans.h"
#include "ops/common/reasons.h"
#include "ops/conv/route.h"

namespace hotops::ops::conv {
namespace {

using ops::cpu::Isa;

/// Eight square images, with padding that keeps their size.
Problem layer(int64_t in_channels, int64_t out_channels, int64_t side, int64_t taps,
              int64_t stride = 1) {
  const Axis axis{.inputs = side,
                  .outputs = (side - 1) / stride + 1,
                  .taps = taps,
                  .stride = stride,
                  .padding = taps / 2};
  return {.batch = 8,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .axes = {Axis(), axis, axis}};
}

Problem sliding(Kind kind, int64_t side, int64_t taps, int64_t stride) {
  Problem problem = layer(1, 1, side, taps, stride);
  problem.kind = kind;
  problem.groups = 96;
  return problem;
}

TEST(ConvRoute, CommonLayersAreOursAndThoseThatMostlyUnfoldAreNot) {
  for (const Isa isa : {Isa::kAvx2, Isa::kAvx512}) {
    const auto verdict = [&](const Problem& p) { return why_stock(p, isa, Switch::kWhereFaster); };
    EXPECT_STREQ(verdict(layer(3, 64, 224, 7, 2)), nullptr);
    EXPECT_STREQ(verdict(layer(256, 64, 56, 1)), nullptr);
    EXPECT_STREQ(verdict(layer(512, 512, 7, 3)), nullptr);
    EXPECT_STREQ(verdict(sliding(Kind::kDepthwise, 56, 3, 1)), nullptr);
    EXPECT_STREQ(verdict(sliding(Kind::kMaxPool, 112, 3, 2)), nullptr);
    EXPECT_STREQ(verdict(layer(160, 24, 13, 7, 3)), reasons::kSize);
    EXPECT_STREQ(verdict(sliding(Kind::kDepthwise, 40, 7, 3)), reasons::kSize);
  }
}

TEST(ConvRoute, TheSwitchOverrulesSizesAndTheCpuButNotTheKernelsLimits) {
  const Problem common = layer(256, 64, 56, 1);
  EXPECT_STREQ(why_stock(common, Isa::kBaseline, Switch::kWhereFaster), reasons::kDevice);
  EXPECT_STREQ(why_stock(common, Isa::kAvx512, Switch::kNever), reasons::kSwitch);
  const auto forced = [](const Problem& p) {
    return why_stock(p, Isa::kBaseline, Switch::kAlways);
  };
  EXPECT_STREQ(forced(layer(160, 24, 13, 7, 3)), nullptr);
  EXPECT_STREQ(forced(layer(2048, 512, 7, 3)), reasons::kInput);
  EXPECT_STREQ(forced(sliding(Kind::kDepthwise, 56, 15, 1)), reasons::kInput);
}

/// Whether a compiler should take a layer from cuDNN, which may use TF32, for 32 dense images.
bool is_taken(Problem p, bool is_channels_last, bool saves_a_pass = true,
              const Gpu& gpu = testing::kH100) {
  const int64_t channels = p.groups * p.in_channels, side = p.axes[2].inputs;
  p.batch = 32;
  p.is_channels_last = is_channels_last;
  p.batch_pitch = channels * side * side;
  p.channel_pitch = is_channels_last ? 1 : side * side;
  p.axes[2].pitch = is_channels_last ? channels : 1;
  p.axes[1].pitch = side * p.axes[2].pitch;
  return beats_compiled_code(p, saves_a_pass, gpu, /*allows_tf32=*/true, Switch::kWhereFaster);
}

TEST(ConvRoute, ACompilerTakesLayersThatMemoryBoundsAndThoseWithAFastWindow) {
  Problem dilated = sliding(Kind::kDepthwise, 56, 3, 1);
  for (const int axis : {1, 2}) dilated.axes[axis].dilation = dilated.axes[axis].padding = 2;
  const Gpu ampere{.sm_count = 108, .shared_bytes = 166912, .has_kernels = true};
  for (const bool is_channels_last : {false, true}) {
    SCOPED_TRACE(is_channels_last);
    EXPECT_TRUE(is_taken(layer(64, 256, 56, 1), is_channels_last));
    EXPECT_FALSE(is_taken(layer(64, 256, 56, 1), is_channels_last, /*saves_a_pass=*/false));
    EXPECT_FALSE(is_taken(layer(64, 256, 56, 1), is_channels_last, true, ampere));
    EXPECT_FALSE(is_taken(layer(256, 256, 56, 3), is_channels_last));
    EXPECT_TRUE(is_taken(sliding(Kind::kDepthwise, 56, 3, 1), is_channels_last, false, ampere));
    EXPECT_FALSE(is_taken(dilated, is_channels_last));
  }
}

}  // namespace
}  // namespace hotops::ops::conv
