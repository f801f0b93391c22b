// Routes and plans are plain arithmetic, so the GPU's are tested here without one.

#include <gtest/gtest.h>

#include "cpp_tests/ops/plans.h"
#include "ops/matmul/route.h"

namespace hotops::ops::matmul {
namespace {

using testing::kH100;
using testing::log_uniform;

MatmulCall product_of(int64_t m, int64_t k, int64_t n) {
  return {.problem = {.m = m, .n = n, .k = k, .a = {nullptr, k, 1}, .b = {nullptr, n, 1}},
          .gpu = kH100};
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
}  // namespace hotops::ops::matmul
