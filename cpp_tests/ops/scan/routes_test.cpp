// Routes and plans are plain arithmetic, so the GPU's are tested here without one.

#include <gtest/gtest.h>

#include "cpp_tests/ops/plans.h"
#include "ops/scan/cuda/plan.h"
#include "ops/scan/route.h"

namespace hotops::ops::scan {
namespace {

using testing::kH100;
using testing::log_uniform;

ScanProblem scan_of(int64_t outer, int64_t length, int64_t inner, Dtype dtype = Dtype::kFloat) {
  return {.outer = outer,
          .length = length,
          .inner = inner,
          .x = {.dtype = dtype},
          .mask = {.dtype = Dtype::kBool},
          .result_dtype = dtype,
          .mask_place = MaskPlace::kBeforeScan};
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

}  // namespace
}  // namespace hotops::ops::scan
