#include <limits>
#include <numbers>

#include "cpp_tests/ops/cpu/support.h"
#include "ops/matmul/cpu/product.h"

namespace hotops::ops::matmul::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuProduct, ChooseKernels, product_kernels);

namespace {

using Floats = std::vector<float>;

/// The lines of a matrix have a gap of one element.
split::Matrix<const float> matrix_in(Floats& memory, int64_t rows, int64_t columns, bool by_rows,
                                     std::mt19937& random) {
  memory = whole_numbers(rows * columns + (by_rows ? rows : columns) - 1, random);
  return {memory.data(), by_rows ? columns + 1 : 1, by_rows ? 1 : rows + 1};
}

/// Checks every `step`th element of relu(a @ b + bias) * factor + residual.
void expect_exact(const Build& build, int64_t m, int64_t k, int64_t n, int layouts, int step = 1) {
  std::mt19937 random(m + k + n);
  Floats left, right, c(m * n, std::numeric_limits<float>::quiet_NaN());
  const auto a = matrix_in(left, m, k, layouts % 2 == 0, random);
  const auto b = matrix_in(right, k, n, layouts / 2 % 2 == 0, random);
  const Floats bias = whole_numbers(n, random);
  const Floats factor = whole_numbers(m * n, random), residual = whole_numbers(m * n, random);
  const Epilogue epilogue{bias.data(), Activation::kRelu, factor.data(), residual.data()};
  multiply({m, n, k, a, b, epilogue, c.data()}, build.choose);
  for (int64_t i = 0; i < m * n; i += step) {
    float sum = bias[i % n];
    for (int64_t j = 0; j < k; ++j) sum += a(i / n, j) * b(j, i % n);
    ASSERT_EQ(c[i], std::max(sum, 0.0F) * factor[i] + residual[i])
        << m << " x " << k << " x " << n << ", layouts " << layouts << ", element " << i;
  }
}

TEST_P(CpuProduct, EveryEdgeOfATileIsRightInEveryLayout) {
  for (int size = 1; size <= 200; ++size) {
    expect_exact(GetParam(), size, 19, 21, size);
    expect_exact(GetParam(), 17, size, 21, size / 4);
    expect_exact(GetParam(), 7, 19, size, size / 3);
  }
}

TEST_P(CpuProduct, BlocksChunksAndSlabsAddUpOnAnyThreads) {
  for (const int threads : {1, 3}) {
    const ThreadCount count(threads);
    expect_exact(GetParam(), 801, 531, 155, threads, /*step=*/97);
    expect_exact(GetParam(), 21, 12400, 19, threads + 1);
  }
}

/// As a product with a 1 x 1 matrix of 1.
Floats activated(const Build& build, Activation activation, const Floats& x) {
  const float one = 1;
  Floats y(x.size());
  multiply(
      {1, std::ssize(x), 1, {&one, 1, 1}, {x.data(), 1, 1}, {.activation = activation}, y.data()},
      build.choose);
  return y;
}

double exactly(Activation activation, double x) {
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == Activation::kSwish) return x / (1 + std::exp(-x));
  if (activation != Activation::kGeluTanh) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

TEST_P(CpuProduct, ActivationsKeepTheirBoundsAndSpreadNanAndInfinity) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Floats x = {kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN(), 3e38F, -3e38F};
  for (int i = -20000; i <= 20000; ++i) x.push_back(std::sinh(static_cast<float>(i) / 4000));
  for (const Activation activation : {Activation::kRelu, Activation::kSwish, Activation::kGelu,
                                      Activation::kGeluTanh, Activation::kGeluErf}) {
    const Floats y = activated(GetParam(), activation, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = exactly(activation, x[i]);
      const double bound = activation == Activation::kRelu    ? 0
                           : activation == Activation::kSwish ? 0x1p-21 * std::abs(exact)
                                                              : 0x1p-22 * std::abs(x[i]);
      ASSERT_TRUE(std::isfinite(x[i]) ? std::abs(y[i] - exact) <= bound : same_value(y[i], exact))
          << "activation " << static_cast<int>(activation) << " of " << x[i] << " is " << y[i];
    }
  }
}

}  // namespace
}  // namespace hotops::ops::matmul::cpu
