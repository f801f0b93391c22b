#include "ops/gate/cpu/gate.h"

#include <bit>
#include <limits>

#include "cpp_tests/ops/cpu/support.h"

namespace hotops::ops::gate::cpu {

using namespace ops::cpu;

HOTOPS_BUILD_SUITE(CpuGate, ChooseKernel, gate_kernel);

namespace {

using enum Gate;
constexpr Gate kGates[] = {kSwish, kSwishBackward, kSwiglu, kSwigluBackward};

std::vector<Array> gated(const Build& build, Gate which, const std::vector<Array>& inputs,
                         int64_t count, double beta = 1) {
  Problem problem{.gate = which, .count = count, .beta = beta, .inputs = {}};
  std::vector<Array> results(result_count(which), Array(inputs[0].operand().dtype, count));
  for (int i = 0; i < input_count(which); ++i) problem.inputs[i] = inputs[i].operand();
  for (int i = 0; i < result_count(which); ++i) problem.results[i] = results[i].as();
  gate(problem, build.choose);
  return results;
}

template <class T>
T logistic(T z) {
  return 1 / (1 + std::exp(-z));
}

template <class T>
double ulps(double value, long double exact) {
  const T nearest = std::abs(static_cast<T>(exact));
  const T next = std::nextafter(nearest, T{0});
  const T ulp = std::max(nearest - next, std::numeric_limits<T>::denorm_min());
  return static_cast<double>(std::abs(value - exact) / ulp);
}

/// Holds every `step`th finite float to the documented bound.
void expect_float_bound(const Build& build, uint64_t step) {
  double worst = 0;
  for (uint64_t bits = 0; bits <= UINT32_MAX;) {
    std::vector<double> xs;
    for (; bits <= UINT32_MAX && xs.size() < 8192; bits += step) {
      const auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
      if (std::isfinite(x)) xs.push_back(x);
    }
    if (xs.empty()) continue;
    const Array y = gated(build, kSwish, {Array(Dtype::kFloat, xs)}, std::ssize(xs))[0];
    for (int64_t i = 0; i < std::ssize(xs); ++i) {
      const double exact = xs[i] * logistic(xs[i]);
      const double error = xs[i] < -87 ? 0 : ulps<float>(y[i], exact);
      worst = std::max(worst, error);
      ASSERT_TRUE(xs[i] < -87 ? std::abs(y[i] - exact) < 1e-35 : error <= 4) << "x = " << xs[i];
    }
  }
  ::testing::Test::RecordProperty("worst_ulps", std::to_string(worst));
}

TEST_P(CpuGate, SwishOfFloatsIsWithinFourUlp) { expect_float_bound(GetParam(), 4099); }

// Takes minutes. Run it with --gtest_also_run_disabled_tests after a change to the arithmetic.
TEST_P(CpuGate, DISABLED_SwishOfEveryFloatIsWithinFourUlp) { expect_float_bound(GetParam(), 1); }

TEST_P(CpuGate, SwishOfDoublesIsWithinFourUlp) {
  constexpr int64_t kCount = 50000;
  std::mt19937 random(1);
  std::uniform_real_distribution<double> uniform(-1, 1);
  const Array x = Array(Dtype::kDouble, kCount).fill([&] {
    return std::ldexp(708 * uniform(random), -static_cast<int>(random() % 12));
  });
  const Array y = gated(GetParam(), kSwish, {x}, kCount)[0];
  for (int64_t i = 0; i < kCount; ++i) {
    ASSERT_LE(ulps<double>(y[i], x[i] * logistic<long double>(x[i])), 4) << "x = " << x[i];
  }
}

TEST_P(CpuGate, KeepsSpecialValues) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const Dtype dtype : kFloatingDtypes) {
    const double large = rounded(dtype == Dtype::kHalf ? 6e4 : 3e38, dtype);
    const Array x(dtype, {kInfinity, -kInfinity, NAN, -10000, -0.0, 0, -100, large, -large});
    const Array y = gated(GetParam(), kSwish, {x}, 9)[0];
    EXPECT_EQ(y[0], kInfinity);
    EXPECT_TRUE(std::isnan(y[1]) && std::isnan(y[2]));
    for (const int i : {3, 4, 8}) EXPECT_TRUE(y[i] == 0 && std::signbit(y[i])) << x[i];
    EXPECT_EQ(y[7], large);
    EXPECT_TRUE(std::isnan(gated(GetParam(), kSwish, {x}, 9, 0)[0][0])) << "0 * inf";

    for (const double beta : {1.0, 2.0}) {
      const Array ones(dtype, std::vector(9, 1.0));
      const Array dx = gated(GetParam(), kSwishBackward, {x, ones}, 9, beta)[0];
      EXPECT_TRUE(std::isnan(dx[0]) && std::isnan(dx[1]) && std::isnan(dx[2]));
      EXPECT_EQ(dx[5], 0.5);
      EXPECT_NEAR(dx[6], 0, 1e-35);
      EXPECT_EQ(dx[7], 1);
      EXPECT_EQ(dx[8], 0);
    }
  }
}

TEST_P(CpuGate, EveryGateIsRightForEveryDtypeAndLayout) {
  const ThreadCount threads(2);
  std::mt19937 random(2);
  std::normal_distribution<double> normal(0, 3);
  for (const Dtype dtype : kFloatingDtypes) {
    for (const Gate which : kGates) {
      for (const int64_t count : {1, 7, 30, 1080, 4200, 36000}) {
        const double beta = which <= kSwishBackward && count % 4 == 0 ? -0.5 : 1;
        std::vector<Array> in;
        while (in.size() < 3) {
          in.push_back(Array::with_random_layout(dtype, count, random));
          in.back().fill([&] { return normal(random); });
        }
        const std::vector<Array> out = gated(GetParam(), which, in, count, beta);
        for (int64_t i = 0; i < count; ++i) {
          const double z = beta * in[0][i];
          const double s = logistic(z);
          const double factor = which == kSwish ? 1 : in[1][i];
          const double grad = which == kSwigluBackward ? in[2][i] : 1;
          // The result must be the one rounding of a number within 8 epsilons of its terms' size.
          const auto matches = [&](double got, double first, double second = 0) {
            const double epsilon = dtype == Dtype::kDouble ? 0x1p-52 : 0x1p-23;
            const double slack = 8 * epsilon * (std::abs(first) + std::abs(second));
            return rounded(first + second - slack, dtype) <= got &&
                   got <= rounded(first + second + slack, dtype);
          };
          const double scale = s * factor * grad;
          const bool forward = which == kSwish || which == kSwiglu;
          ASSERT_TRUE(forward ? matches(out[0][i], in[0][i] * scale)
                              : matches(out[0][i], scale, scale * z * logistic(-z)))
              << "gate " << static_cast<int>(which) << " at " << z;
          ASSERT_TRUE(out.size() == 1 || matches(out[1][i], in[0][i] * s * grad)) << z;
        }
      }
    }
  }
}

TEST_P(CpuGate, HasTheSameBitsAtAnyPositionAndOnAnyNumberOfThreads) {
  constexpr int64_t kPeriod = 37;
  constexpr int64_t kCount = kPeriod * 3111;
  std::mt19937 random(3);
  std::normal_distribution<double> normal(0, 3);
  for (const Dtype dtype : kFloatingDtypes) {
    const std::vector repeating(
        3, Array(dtype, {kPeriod, kCount / kPeriod}, {1, 0}).fill([&] { return normal(random); }));
    for (const Gate which : kGates) {
      const Array period = gated(GetParam(), which, repeating, kPeriod)[0];
      for (const int count : {1, 2, 7}) {
        const ThreadCount threads(count);
        const Array all = gated(GetParam(), which, repeating, kCount)[0];
        for (int64_t i = 0; i < kCount; ++i) ASSERT_EQ(all[i], period[i % kPeriod]);
      }
    }
  }
}

}  // namespace
}  // namespace hotops::ops::gate::cpu
