// The implicit product: where it finds x, when it is chosen, and its results under every kind of
// plan.

#include "ops/conv/hopper.h"

#include <ATen/ops/convolution.h>
#include <ATen/ops/randint.h>

#include "cpp_tests/ops/matmul/support.h"
#include "cpp_tests/ops/plans.h"
#include "ops/conv/geometry.h"

namespace hotops::testing {
namespace {

namespace conv = ops::conv;
namespace split = ops::split;

struct ConvLayer {
  std::vector<int64_t> x;
  int64_t channels;
  int64_t taps;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

conv::Problem square_layer(int64_t batch, int64_t in, int64_t side, int64_t out, int64_t taps,
                           int64_t stride = 1) {
  const int64_t padding = taps % 2 == 0 ? 0 : taps / 2;
  const int64_t outputs = (side + 2 * padding - taps) / stride + 1;
  return {.batch = batch,
          .in_channels = in,
          .out_channels = out,
          .axes = {{{},
                    {side, outputs, taps, stride, padding, 1, side},
                    {side, outputs, taps, stride, padding, 1, 1}}},
          .batch_pitch = in * side * side,
          .channel_pitch = side * side};
}

std::string conv_verdict(const conv::Problem& problem, bool allows_tf32 = false,
                         const ops::Gpu& gpu = kH100,
                         ops::Switch setting = ops::Switch::kWhereFaster) {
  const auto route = conv::choose_hopper_route(problem, gpu, allows_tf32, setting);
  return route.index() == 0 ? "ours" : std::get<const char*>(route);
}

TEST(ConvOnHopperRoutes, TakeLargeLayersAndSayWhyNotOthers) {
  const conv::Problem large = square_layer(64, 256, 14, 256, 3);
  EXPECT_EQ(conv_verdict(large), "ours");
  EXPECT_EQ(conv_verdict(large, false, {}), "device");
  EXPECT_EQ(conv_verdict(large, false, kH100, ops::Switch::kNever), "switch");
  EXPECT_EQ(conv_verdict(square_layer(8, 256, 128, 256, 3), /*allows_tf32=*/true), "tf32");
  EXPECT_EQ(conv_verdict(square_layer(1, 8, 8, 8, 3)), "size");
  EXPECT_EQ(conv_verdict(square_layer(1, 8, 8, 8, 3), false, kH100, ops::Switch::kAlways), "ours");
  EXPECT_EQ(conv_verdict(square_layer(64, 64, 56, 64, 17)), "input");
  EXPECT_EQ(conv_verdict(square_layer(64, 64, 1024, 64, 3)), "input");
  conv::Problem grouped = large;
  grouped.groups = 2;
  EXPECT_EQ(conv_verdict(grouped), "input");
}

TEST(ConvOnHopperRoutes, StartChannelsLastOnLargeBatchesWithTf32) {
  const conv::Problem large = square_layer(64, 3, 224, 64, 7, 2);
  EXPECT_TRUE(conv::starts_channels_last(large, kH100, /*allows_tf32=*/true));
  EXPECT_FALSE(conv::starts_channels_last(large, kH100, /*allows_tf32=*/false));
  EXPECT_FALSE(conv::starts_channels_last(large, {}, /*allows_tf32=*/true));
  EXPECT_FALSE(conv::starts_channels_last(square_layer(4, 3, 224, 64, 7, 2), kH100, true));
}

TEST(ConvOnHopperRoutes, CopyFourAtOnceWhereNeighboursLieTogether) {
  const auto way = [](const conv::Problem& problem) {
    const conv::Unfolding unfolding = conv::unfold(problem).value();
    return std::pair(unfolding.by_rows, unfolding.in_fours);
  };
  EXPECT_EQ(way(square_layer(8, 64, 14, 64, 1)), std::pair(false, true));
  EXPECT_EQ(way(square_layer(8, 64, 7, 64, 1)), std::pair(false, false));
  EXPECT_EQ(way(square_layer(8, 64, 56, 64, 3)), std::pair(false, false));
  EXPECT_EQ(way(square_layer(8, 3, 224, 64, 16, 16)), std::pair(true, true));
  EXPECT_EQ(way(square_layer(8, 3, 224, 64, 14, 14)), std::pair(true, false));
}

TEST(ConvOnHopperRoutes, KeepScratchWithinTwiceTheOperands) {
  std::mt19937 random(3);
  int planned = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const conv::Problem p = square_layer(log_uniform(random, 64), log_uniform(random, 1024),
                                         4 + log_uniform(random, 120), log_uniform(random, 1024),
                                         log_uniform(random, 5), log_uniform(random, 3));
    const auto route = conv::choose_hopper_route(p, kH100, false, ops::Switch::kWhereFaster);
    if (route.index() != 0) continue;
    ++planned;
    ASSERT_LE(std::get<0>(route).plan.scratch_bytes,
              8 * (p.batch * p.batch_pitch + p.channels() * p.depth()));
  }
  EXPECT_GT(planned, 100);
}

/// Whole numbers whose sums FP32 holds exactly, with a scale, a shift, a residual and a ReLU.
class ConvCase {
 public:
  ConvCase(const ConvLayer& layer, bool is_channels_last)
      : layer_(layer), dims_(std::ssize(layer.x) - 2) {
    const auto whole = [](int64_t largest, at::IntArrayRef sizes) {
      return at::randint(-largest, largest + 1, sizes, at::device(kGpu).dtype(c10::kFloat));
    };
    const auto laid_out = [&](const at::Tensor& t) {
      return is_channels_last ? t.movedim(1, -1).contiguous().movedim(-1, 1) : t.contiguous();
    };
    std::vector<int64_t> sizes{layer.channels, layer.x[1]};
    sizes.resize(layer.x.size(), layer.taps);
    x = laid_out(whole(4095, layer.x));
    weight = whole(2, sizes);
    scale_ = whole(2, {layer.channels});
    shift_ = whole(9, {layer.channels});
    // On the CPU, which convolves in float64 with no transforms.
    const at::Tensor sums =
        at::convolution(x.cpu().to(c10::kDouble), weight.cpu().to(c10::kDouble), {}, layer.stride,
                        layer.padding, layer.dilation, false, 0, 1)
            .to(kGpu);
    residual_ = laid_out(whole(99, sums.sizes()));
    exact =
        ((sums.movedim(1, -1) * scale_ + shift_).movedim(-1, 1) + residual_).relu().to(c10::kFloat);
  }

  /// Leaves the result as it was, but makes most elements faint.
  void grade() {
    const at::Tensor grades = x.new_full({x.size(1)}, 0x1p20);
    grades.slice(0, 0, {}, 2).reciprocal_();
    x.movedim(1, -1).mul_(grades);
    weight.movedim(1, -1).div_(grades);
  }

  at::Tensor run(int tile, int slices, int whole_row_tiles, int patches_per_tile) const {
    const c10::SymInt stride = layer_.stride, padding = layer_.padding, dilation = layer_.dilation;
    conv::Problem problem{.in_channels = x.size(1), .out_channels = layer_.channels};
    EXPECT_TRUE(conv::describe_windows(
        x, {dims_, weight.sym_sizes().slice(2), stride, padding, dilation}, problem));
    problem.weight = weight.const_data_ptr<float>();
    problem.terms = {.scale = scale_.const_data_ptr<float>(),
                     .shift = shift_.const_data_ptr<float>()};
    const at::Tensor residual = residual_.contiguous(conv::result_format(problem, dims_));
    problem.residual = residual.const_data_ptr<float>();
    problem.activation.common = Activation::kRelu;
    const ops::Gpu& gpu = ops::gpu_of(kGpu);
    auto route = std::get<0>(conv::choose_hopper_route(problem, gpu, false, ops::Switch::kAlways));
    if (problem.pixels() <= split::kClusterRows) whole_row_tiles = 0;
    route.plan = split::lay_out(conv::shape_of(problem), gpu, tile, slices, whole_row_tiles);
    route.plan.patches_per_tile = patches_per_tile;
    return conv::run_on_hopper(problem, {x, weight, {}, stride, padding, dilation, 1, {}}, route);
  }

  at::Tensor x;
  at::Tensor weight;
  at::Tensor exact;

 private:
  ConvLayer layer_;
  int64_t dims_;
  at::Tensor scale_;
  at::Tensor shift_;
  at::Tensor residual_;
};

TEST_F(OnHopper, ConvolutionsAreExactUnderEveryPlanAndAfterRepair) {
  const ConvLayer layers[] = {
      {{3, 20, 14, 14}, 70, 3, 1, 1}, {{7, 12, 7, 7}, 133, 3, 1, 1},  {{3, 136, 10, 10}, 128, 1},
      {{2, 3, 33, 35}, 64, 7, 2, 3},  {{2, 3, 32, 32}, 20, 16, 16},   {{2, 3, 28, 28}, 1, 14, 14},
      {{2, 16, 301}, 40, 5, 2, 3, 2}, {{2, 8, 5, 6, 7}, 24, 3, 1, 2}, {{5, 130, 1, 1}, 7, 1}};
  for (const ConvLayer& layer : layers) {
    for (const bool is_channels_last : {false, true}) {
      ConvCase sample(layer, is_channels_last);
      // Plain data; then faint data, repaired as whole tiles and as single patches.
      for (const int patches_per_tile : {1, 0, 1000}) {
        if (patches_per_tile == 0) sample.grade();
        for (const int tile : split::kGatherTiles) {
          for (const auto& [slices, whole] : {std::pair(1, 0), {3, 0}, {2, 1}}) {
            ASSERT_TRUE(same(sample.run(tile, slices, whole, patches_per_tile), sample.exact))
                << c10::str(sample.x.sizes(), sample.x.strides(), " tile ", tile, " slices ",
                            slices, " whole ", whole, " patches per tile ", patches_per_tile);
          }
        }
      }
    }
  }
}

// Few enough launches for racecheck, and enough chunks that each stage is filled again.
TEST_F(OnHopper, ConvolutionsRefillTheirStages) {
  for (const bool is_channels_last : {false, true}) {
    ConvCase sample({{1, 32, 7, 7}, 8, 3, 1, 1}, is_channels_last);
    EXPECT_TRUE(same(sample.run(split::kNarrowTile, 1, 0, 0), sample.exact));
    sample.grade();
    EXPECT_TRUE(same(sample.run(split::kSlimTile, 2, 0, 0), sample.exact));
  }
}

}  // namespace
}  // namespace hotops::testing
