// Routes and plans are plain arithmetic, so the GPU's are tested here without one.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ops/matmul/route.h"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/route.h"

namespace hotops::ops {
namespace {

constexpr Gpu kH100{
    .sm_count = 132, .shared_bytes = 232448, .has_kernels = true, .has_hopper_kernels = true};

int64_t log_uniform(std::mt19937& random, double largest) {
  return static_cast<int64_t>(
      std::exp(std::uniform_real_distribution<>(0, std::log(largest))(random)));
}

ScanProblem scan_of(int64_t outer, int64_t length, int64_t inner, Dtype dtype = Dtype::kFloat) {
  return {.outer = outer,
          .length = length,
          .inner = inner,
          .x = {.dtype = dtype},
          .mask = {.dtype = Dtype::kBool},
          .result_dtype = dtype,
          .mask_place = MaskPlace::kBeforeScan};
}

MatmulCall product_of(int64_t m, int64_t k, int64_t n) {
  return {.problem = {.m = m, .n = n, .k = k, .a = {nullptr, k, 1}, .b = {nullptr, n, 1}},
          .gpu = kH100};
}

TEST(ScanRoutes, FollowTheDtypesAndTheDevice) {
  ScanCall call{.on_cpu = false,
                .gpu = kH100,
                .x = Dtype::kFloat,
                .mask = Dtype::kBool,
                .product = Dtype::kFloat,
                .result = Dtype::kFloat,
                .mask_place = MaskPlace::kBeforeScan};
  EXPECT_EQ(choose_route(call), ScanRoute::kFused);
  call.mask = Dtype::kInt64;
  EXPECT_EQ(choose_route(call), ScanRoute::kConvertFirst);
  call.gpu.has_kernels = false;
  EXPECT_EQ(choose_route(call), ScanRoute::kStock);
  call.on_cpu = true;
  call.result = std::nullopt;
  EXPECT_EQ(choose_route(call), ScanRoute::kStock);
}

TEST(ScanPlans, ChainOnlyWhereLinesAreTooFewToFillTheChip) {
  using cuda::ScanRegime;
  EXPECT_EQ(cuda::plan_scan(scan_of(32768, 32768, 1), kH100).regime, ScanRegime::kOwned);
  EXPECT_EQ(cuda::plan_scan(scan_of(128, 4000, 1), kH100).regime, ScanRegime::kOwned);
  EXPECT_EQ(cuda::plan_scan(scan_of(8, 1 << 24, 1), kH100).regime, ScanRegime::kChained);
  EXPECT_EQ(cuda::plan_scan(scan_of(1, 4, 1 << 24), kH100).regime, ScanRegime::kColumns);
}

TEST(ScanPlans, CoverTheResultWithScratchUnderOnePercent) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 50000; ++trial) {
    constexpr double kElements = 1 << 26;
    const int64_t inner = log_uniform(random, kElements);
    const int64_t length = log_uniform(random, kElements / static_cast<double>(inner));
    const Dtype dtype = std::array{Dtype::kHalf, Dtype::kFloat, Dtype::kDouble, Dtype::kInt32,
                                   Dtype::kInt64}[trial % 5];
    ScanProblem problem =
        scan_of(static_cast<int64_t>(kElements) / inner / length, length, inner, dtype);
    if (trial % 2 == 1) problem.mask.dtype = dtype;
    const cuda::ScanPlan plan = cuda::plan_scan(problem, kH100);
    SCOPED_TRACE(::testing::Message()
                 << problem.outer << " x " << length << " x " << inner << ", trial " << trial);
    ASSERT_GE(plan.strips * plan.width, inner);
    ASSERT_GE(plan.spans * plan.span_rows, problem.outer * length);
    ASSERT_EQ(plan.span_rows % length, 0);
    ASSERT_LT(plan.scratch_bytes * 100, problem.outer * length * inner * size_of(dtype));
    ASSERT_LE(plan.shared_bytes + cuda::kScanStaticSharedBytes, kH100.shared_bytes);
  }
}

TEST(ScanPlans, ExistAtEverySize) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 200000; ++trial) {
    const Dtype dtype = std::array{Dtype::kHalf, Dtype::kFloat, Dtype::kInt64}[trial % 3];
    ScanProblem problem = scan_of(log_uniform(random, 100), log_uniform(random, 1e7),
                                  log_uniform(random, 3000), dtype);
    if (trial % 2 == 1) problem.mask.dtype = dtype;
    ASSERT_GT(cuda::plan_scan(problem, kH100).blocks(), 0)
        << problem.outer << " x " << problem.length << " x " << problem.inner << ", trial "
        << trial;
  }
}

TEST(ScanPlans, FitTheSmallestGpuWithoutAMask) {
  constexpr Gpu kT4{.sm_count = 40, .shared_bytes = 65536, .has_kernels = true};
  std::mt19937 random(4);
  for (int trial = 0; trial < 100000; ++trial) {
    ScanProblem problem =
        scan_of(log_uniform(random, 100), log_uniform(random, 1e6), log_uniform(random, 3000),
                std::array{Dtype::kHalf, Dtype::kFloat, Dtype::kInt64}[trial % 3]);
    problem.mask_place = MaskPlace::kNone;
    ASSERT_LE(cuda::plan_scan(problem, kT4).shared_bytes + cuda::kScanStaticSharedBytes,
              kT4.shared_bytes)
        << "trial " << trial;
  }
}

TEST(MatmulRoutes, LeaveSmallThinTf32AndOtherGpusToStock) {
  EXPECT_TRUE(choose_route(product_of(16384, 2048, 768)));
  EXPECT_FALSE(choose_route(product_of(256, 256, 256)));
  EXPECT_FALSE(choose_route(product_of(8, 4096, 4096)));
  EXPECT_FALSE(choose_route(product_of(16384, 4, 16384)));
  MatmulCall call = product_of(4096, 4096, 4096);
  call.allows_tf32 = true;
  EXPECT_FALSE(choose_route(call));
  call.allows_tf32 = call.gpu.has_hopper_kernels = false;
  EXPECT_FALSE(choose_route(call));
}

TEST(MatmulPlans, StreamTheLargerOperandInPlace) {
  MatmulCall weight_gradient = product_of(2048, 16384, 768);
  weight_gradient.problem.a = {nullptr, 1, 2048};
  for (const MatmulCall& call :
       {product_of(16384, 2048, 768), weight_gradient, product_of(512, 4096, 4096)}) {
    const auto plan = choose_route(call);
    ASSERT_TRUE(plan);
    EXPECT_EQ(plan->transposed, call.problem.n > call.problem.m);
    EXPECT_FALSE(plan->copies_a);
  }
}

TEST(MatmulPlans, KeepTheScratchAndSliceLimits) {
  std::mt19937 random(2);
  int planned = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const MatmulCall call = product_of(log_uniform(random, 65536), log_uniform(random, 16384),
                                       log_uniform(random, 65536));
    const auto plan = choose_route(call);
    if (!plan) continue;
    ++planned;
    const MatmulProblem p = plan->transposed ? call.problem.transposed() : call.problem;
    ASSERT_LE(plan->scratch_bytes + (plan->copies_a ? 4 * p.m * p.k : 0),
              2 * 4 * (p.m + p.n) * p.k);
    ASSERT_LE(plan->slice_chunks, cuda::kMaxSliceChunks);
    ASSERT_LT((plan->slices - 1) * plan->slice_chunks, plan->chunks);
    ASSERT_GE(int64_t{plan->slices} * plan->slice_chunks * cuda::kChunk, p.k);
  }
  EXPECT_GT(planned, 500);
}

}  // namespace
}  // namespace hotops::ops
