// The choice of route is plain arithmetic, so it is tested here without tensors.
#include <gtest/gtest.h>

#include <vector>

#include "ops/rotary/route.h"

namespace hotops::ops::rotary {
namespace {

using Ints = std::vector<int64_t>;

struct Layout {
  Ints sizes;
  Ints strides;
  std::optional<Dtype> dtype = Dtype::kFloat;
};

std::optional<Plan> plan_for(const Layout& x, const Layout& angles, int64_t max_size = 1000) {
  const Input factor{angles.dtype, angles.sizes, angles.strides};
  return choose_route({max_size, {x.dtype, x.sizes, x.strides}, factor, factor});
}

Ints strides_of(const Operand& rows) {
  return {rows.strides.begin(), rows.strides.begin() + rows.dims};
}

TEST(RotaryRoutes, TransposedHeadsAreReadInTheOrderOfTheirMemory) {
  // Batch 2, 3 heads, length 5 and width 8, as a third of a packed projection.
  const auto plan = plan_for({{2, 3, 5, 8}, {360, 8, 72, 1}}, {{5, 8}, {8, 1}});
  ASSERT_TRUE(plan);
  EXPECT_EQ(c10::IntArrayRef(plan->strides).vec(), (Ints{120, 8, 24, 1}));
  EXPECT_EQ(plan->problem.rows, 30);
  EXPECT_EQ(strides_of(plan->problem.x), (Ints{8, 72}));
  EXPECT_EQ(strides_of(plan->problem.cos), (Ints{0, 8, 0}));
}

TEST(RotaryRoutes, StockGetsWhatTheKernelsCannotRead) {
  const Layout matrix{{4, 8}, {8, 1}};
  const Layout row{{8}, {1}};
  EXPECT_TRUE(plan_for(matrix, row, 8));
  EXPECT_FALSE(plan_for(matrix, row, 7)) << "too wide";
  EXPECT_FALSE(plan_for({{9, 8}, {8, 1}}, row, 8)) << "too many rows";
  EXPECT_FALSE(plan_for({{0, 8}, {8, 1}}, row)) << "empty";
  EXPECT_FALSE(plan_for({{4, 8}, {1, 4}}, row)) << "rows that are not contiguous";
  EXPECT_FALSE(plan_for({{4, 8}, {0, 1}}, row)) << "expanded";
  EXPECT_FALSE(plan_for({{4, 8}, {1, 1}}, row)) << "dims in no order";
  EXPECT_FALSE(plan_for(row, matrix)) << "x is broadcast";
  EXPECT_FALSE(plan_for(matrix, {{4, 1}, {1, 1}})) << "one angle for a row";
  EXPECT_FALSE(plan_for(matrix, {{8}, {1}, Dtype::kHalf})) << "mixed dtypes";
  const Layout doubles{{8}, {1}, Dtype::kDouble};
  EXPECT_FALSE(plan_for(doubles, doubles));
  EXPECT_FALSE(plan_for({{2, 2, 2, 2, 2, 2, 2, 8}, {8000, 2500, 800, 250, 80, 25, 8, 1}}, row))
      << "seven dims of rows that do not merge";
}

}  // namespace
}  // namespace hotops::ops::rotary
