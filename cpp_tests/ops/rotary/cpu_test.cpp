#include "cpp_tests/ops/cpu/support.h"
#include "ops/rotary/cpu/rotary.h"

namespace hotops::ops::rotary::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuRotary, ChooseKernel, rotary_kernel);

namespace {

/// The rows of an array whose lowest dim is a row.
Operand rows_of(const Array& array) {
  Operand rows = array.operand();
  std::shift_left(rows.sizes.begin(), rows.sizes.end(), 1);
  std::shift_left(rows.strides.begin(), rows.strides.end(), 1);
  --rows.dims;
  return rows;
}

/// Three heads at each of `length` positions, with gaps in x, and angles that the heads share.
void expect_one_rounding_per_step(const Build& build, Dtype dtype, int64_t width, int64_t length) {
  std::mt19937 random(width);
  const auto next = [&] { return std::normal_distribution<double>()(random); };
  const Array x = Array(dtype, {width, 3, length}, {1, width + 1, 3 * width + 5}).fill(next);
  const Array cos = Array(dtype, {width, 3, length}, {1, 0, width}).fill(next);
  const Array sin = Array(dtype, {width, 3 * length}, {1, width}).fill(next);
  const int64_t count = 3 * length * width;
  const auto product = [](double a, double b) { return rounded(a * b, Dtype::kFloat); };

  for (const bool is_backward : {false, true}) {
    Array result(dtype, count);
    rotary({is_backward, 3 * length, width, rows_of(x), rows_of(cos), rows_of(sin), result.as()},
           build.choose);
    for (int64_t to = 0; to < count; ++to) {
      // The turn takes element `from` to `to`, and the backward pass takes it the other way.
      const int64_t shifted = to % width + width / 2;
      const int64_t from = to - to % width + shifted % width;
      const auto [own, other] = is_backward ? std::pair(from, to) : std::pair(to, from);
      const double turned = product(shifted < width ? -x[other] : x[other], sin[to]);
      const double sum = rounded(product(x[own], cos[own]) + turned, Dtype::kFloat);
      ASSERT_EQ(result[own], rounded(sum, dtype)) << "width " << width << ", element " << own;
    }
  }
}

TEST_P(CpuRotary, EveryWidthIsComputedInFloatsAndRoundedOnce) {
  for (const Dtype dtype : {Dtype::kHalf, Dtype::kBFloat16, Dtype::kFloat}) {
    for (int64_t width = 1; width <= 70; ++width)
      expect_one_rounding_per_step(GetParam(), dtype, width, 2);
  }
}

TEST_P(CpuRotary, ThreadsMayStartInTheMiddleOfARun) {
  const ThreadCount threads(4);
  expect_one_rounding_per_step(GetParam(), Dtype::kFloat, 131, 171);
}

}  // namespace
}  // namespace hotops::ops::rotary::cpu
