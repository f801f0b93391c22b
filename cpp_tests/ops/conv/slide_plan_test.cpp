// The plans of the GPU's sliding windows are plain arithmetic, so they are tested without a GPU.
#include "ops/conv/cuda/slide_plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "cpp_tests/ops/plans.h"
#include "ops/common/reasons.h"
#include "ops/conv/route.h"

namespace hotops::ops::conv::cuda {
namespace {

using testing::kH100;

Problem depthwise(int64_t batch, int64_t channels, int64_t side, int64_t taps, int64_t stride,
                  int64_t padding, bool is_channels_last = false) {
  const auto axis = [&](int64_t pitch) {
    const int64_t outputs = (side + 2 * padding - taps) / stride + 1;
    return Axis{
        side, outputs, taps, stride, padding, 1, is_channels_last ? pitch * channels : pitch};
  };
  return {.kind = Kind::kDepthwise,
          .batch = batch,
          .groups = channels,
          .axes = {Axis(), axis(side), axis(1)},
          .batch_pitch = channels * side * side,
          .channel_pitch = is_channels_last ? 1 : side * side,
          .is_channels_last = is_channels_last};
}

template <class Plan>
bool gets(const Problem& problem) {
  return std::holds_alternative<Plan>(plan_slide(problem, kH100));
}

TEST(SlidePlan, CommonWindowsGetTheFastKernelOfTheirLayout) {
  for (const auto& [taps, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}}) {
    for (const int64_t side : {7, 30, 112, 256}) {
      EXPECT_TRUE(gets<TilePlan>(depthwise(8, 96, side, taps, stride, 1)));
      EXPECT_TRUE(gets<StripPlan>(depthwise(8, 96, side, taps, stride, 1, true)));
    }
  }
}

TEST(SlidePlan, ARowOfAnyLengthIsCutIntoTiles) {
  Problem row = depthwise(1, 1, 100000, 31, 1, 15);
  row.axes[1] = {};
  EXPECT_GT(std::get<TilePlan>(plan_slide(row, kH100)).bands, 1000);
}

TEST(SlidePlan, OtherWindowsAndViewsGetTheLoops) {
  EXPECT_TRUE(gets<LoopPlan>(depthwise(8, 96, 56, 4, 2, 1)));
  EXPECT_TRUE(gets<LoopPlan>(depthwise(1, 2, 3000, 3, 1, 1)));
  EXPECT_TRUE(gets<LoopPlan>(depthwise(8, 58, 56, 3, 1, 1, true)));
  Problem some_channels = depthwise(8, 96, 56, 3, 1, 1);
  some_channels.batch_pitch *= 2;
  EXPECT_TRUE(gets<LoopPlan>(some_channels));
}

TEST(SlidePlan, AVolumeGetsTilesIfItKeepsItsPlanes) {
  Problem volume = depthwise(8, 96, 56, 3, 1, 1);
  volume.axes[0] = {
      .inputs = 10, .outputs = 10, .taps = 3, .padding = 1, .pitch = volume.channel_pitch};
  volume.channel_pitch *= 10;
  volume.batch_pitch *= 10;
  EXPECT_TRUE(kTileKernels[std::get<TilePlan>(plan_slide(volume, kH100)).kernel].window.is_deep);
  volume.axes[0].padding = 0;
  volume.axes[0].outputs = 8;
  EXPECT_TRUE(gets<LoopPlan>(volume));
}

TEST(SlidePlan, FewResultsGetAThreadEach) {
  const auto results = [](const Problem& problem) {
    return kLoopResults[std::get<LoopPlan>(plan_slide(problem, kH100)).kernel];
  };
  EXPECT_GT(results(depthwise(64, 96, 56, 4, 2, 1)), 1);
  EXPECT_EQ(results(depthwise(1, 96, 56, 4, 2, 1)), 1);
  EXPECT_EQ(results(depthwise(4096, 96, 8, 4, 4, 0)), 1);
}

TEST(SlidePlan, WhatCannotBeCountedIn32BitsIsStocks) {
  EXPECT_STREQ(why_not_slide(depthwise(64, 96, 112, 3, 1, 1)), nullptr);
  EXPECT_STREQ(why_not_slide(depthwise(4096, 96, 112, 3, 1, 1)), reasons::kInput);
}

TEST(SlidePlan, ASmallBatchIsCutIntoMoreBands) {
  const auto rows = [](int64_t batch) {
    return std::get<StripPlan>(plan_slide(depthwise(batch, 96, 56, 7, 1, 3, true), kH100))
        .band_rows;
  };
  EXPECT_LT(4 * rows(1), rows(64));
}

/// Wherever in a plane a block starts.
void expect_room_for_every_block(const Problem& problem) {
  const TilePlan plan = std::get<TilePlan>(plan_slide(problem, kH100));
  const Axis& axis = problem.axes[1];
  const int64_t rows = kTileKernels[plan.kernel].rows;
  const auto input = [&](int64_t row, int64_t tap) {
    return std::clamp<int64_t>(row * axis.stride - axis.padding + tap, 0, axis.inputs);
  };
  for (int64_t first = 0; first < plan.bands; ++first) {
    const int64_t last = first + plan.block_bands - 1;
    const int64_t planes = last / plan.bands, end = (last % plan.bands + 1) * rows;
    const int64_t read = planes * axis.inputs + input(end - 1, axis.taps) - input(first * rows, 0);
    const int64_t written = planes * axis.outputs + std::min(end, axis.outputs) - first * rows;
    EXPECT_LE(std::max(read * axis.inputs, written * axis.outputs) + 3, plan.staged_floats);
    EXPECT_LE((planes + 1) * problem.taps(), plan.weight_floats);
  }
  EXPECT_LE(plan.block_bands * plan.strips, kMostTileThreads);
  EXPECT_LE(plan.shared_bytes(), 48 << 10);
}

TEST(SlidePlan, ABlocksTilesFitItsSharedMemory) {
  for (const auto& [taps, stride] : {std::pair{3, 1}, {3, 2}, {5, 2}, {7, 1}, {6, 1}}) {
    for (const int64_t padding : {0, 1, 3, 20}) {
      for (int64_t side = 7; side < 150; ++side)
        expect_room_for_every_block(depthwise(8, 96, side, taps, stride, padding));
    }
  }
}

}  // namespace
}  // namespace hotops::ops::conv::cuda
