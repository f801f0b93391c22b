#include "ops/norm/cpu/norm.h"

#include "cpp_tests/ops/cpu/support.h"

namespace hotops::ops::norm::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuNorm, ChooseKernels, norm_kernels);

namespace {

using Doubles = std::vector<double>;

constexpr float kEps = 1e-5F;

/// A norm with every operand, run forward and backward.
struct Sample {
  Sample(Dtype dtype, bool is_centered, int64_t rows, int64_t width, double mean)
      : norm{.is_centered = is_centered, .rows = rows, .width = width, .eps = kEps, .x = {}},
        x(dtype, rows * width),
        residual(x),
        grad(x),
        weight(dtype, width),
        bias(weight),
        results{x, x, x, weight, weight} {
    std::mt19937 random(width);
    std::normal_distribution<double> normal;
    x.fill([&] { return mean + normal(random); });
    for (Array* array : {&residual, &grad}) array->fill([&] { return normal(random); });
    weight.fill([&] { return 1 + normal(random) / 4; });
    bias.fill([&] { return normal(random) / 8; });
  }

  enum Result : uint8_t { kNorm, kSum, kXGrad, kWeightGrad, kBiasGrad };

  Operand rows_of(const Array& array) const {
    return {.data = array.operand().data,
            .dtype = array.operand().dtype,
            .sizes = {norm.rows},
            .strides = {norm.width}};
  }

  /// The residual also serves as the gradient of the sum.
  void run(const Build& build) {
    norm.x = rows_of(x);
    norm.weight = weight.as();
    forward({norm, rows_of(residual), bias.as(), results[kNorm].as(), results[kSum].as()},
            build.choose);
    norm.x = rows_of(results[kSum]);
    const Backward problem{norm,
                           rows_of(grad),
                           rows_of(residual),
                           results[kXGrad].as(),
                           results[kWeightGrad].as(),
                           results[kBiasGrad].as()};
    std::vector<float> scratch(scratch_bytes(problem) / sizeof(float), NAN);
    backward(problem, scratch.data(), build.choose);
  }

  Norm norm;
  Array x, residual, grad, weight, bias;
  std::array<Array, 5> results;
};

double mean_of(const Doubles& a, const Doubles& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0) / static_cast<double>(a.size());
}

/// Compares a run of `got` with `exact`, in norm. 16-bit results have one more rounding.
void expect_within(double bound, const Array& got, int64_t start, const Doubles& exact) {
  Doubles error(exact.size());
  for (int64_t i = 0; i < std::ssize(exact); ++i) error[i] = got[start + i] - exact[i];
  const Dtype dtype = got.operand().dtype;
  const double rounding = dtype == Dtype::kHalf ? 0x1p-11 : dtype == Dtype::kBFloat16 ? 0x1p-8 : 0;
  EXPECT_LE(std::sqrt(mean_of(error, error)),
            (bound + rounding) * std::sqrt(mean_of(exact, exact)));
}

void expect_exact(const Sample& s) {
  const int64_t width = s.norm.width;
  const Doubles center(width, s.norm.is_centered ? 1 : 0);
  Doubles unit(width), change(width), result(width), x_grad(width);
  Doubles weight_grad(width), bias_grad(width);
  for (int64_t start = 0; start < s.norm.rows * width; start += width) {
    for (int64_t i = 0; i < width; ++i) {
      unit[i] = rounded(static_cast<float>(s.x[start + i] + s.residual[start + i]), s.norm.x.dtype);
      ASSERT_EQ(s.results[Sample::kSum][start + i], unit[i]);
      change[i] = s.grad[start + i] * s.weight[i];
    }
    const double mean = mean_of(unit, center);
    for (double& value : unit) value -= mean;
    const double scale = 1 / std::sqrt(mean_of(unit, unit) + kEps);
    for (double& value : unit) value *= scale;
    const double mean_change = mean_of(change, center), slope = mean_of(change, unit);
    for (int64_t i = 0; i < width; ++i) {
      result[i] = unit[i] * s.weight[i] + s.bias[i];
      x_grad[i] = (change[i] - mean_change - unit[i] * slope) * scale + s.residual[start + i];
      weight_grad[i] += s.grad[start + i] * unit[i];
      bias_grad[i] += s.grad[start + i];
    }
    expect_within(3e-7, s.results[Sample::kNorm], start, result);
    expect_within(1e-6, s.results[Sample::kXGrad], start, x_grad);
  }
  expect_within(1e-6, s.results[Sample::kWeightGrad], 0, weight_grad);
  expect_within(1e-6, s.results[Sample::kBiasGrad], 0, bias_grad);
}

TEST_P(CpuNorm, IsWithinItsBoundsAtEveryClassOfWidth) {
  for (const Dtype dtype : {Dtype::kHalf, Dtype::kBFloat16, Dtype::kFloat}) {
    for (const int64_t width : {7, 16, 17, 63, 64, 100, 128, 511, 512, 513, 5000}) {
      for (const bool is_centered : {true, false}) {
        for (const double mean : {0.0, dtype == Dtype::kFloat ? 1e6 : 10}) {
          SCOPED_TRACE(::testing::Message() << static_cast<int>(dtype) << ", " << width << " wide, "
                                            << is_centered << ", mean " << mean);
          Sample sample(dtype, is_centered, 5, width, mean);
          sample.run(GetParam());
          expect_exact(sample);
        }
      }
    }
  }
}

TEST_P(CpuNorm, HasTheSameBitsOnAnyNumberOfThreads) {
  Sample first(Dtype::kFloat, /*is_centered=*/true, 37, 4099, 0);
  Sample again = first;
  first.run(GetParam());
  expect_exact(first);
  for (const int count : {1, 3, 7}) {
    const ThreadCount threads(count);
    again.run(GetParam());
    for (size_t i = 0; i < first.results.size(); ++i)
      EXPECT_TRUE(again.results[i].same_bits(first.results[i])) << i << " on " << count;
  }
}

}  // namespace
}  // namespace hotops::ops::norm::cpu
