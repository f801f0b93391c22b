#include "ops/gate/gate.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>

#include <bit>

#include "cpp_tests/ops/support.h"
#include "ops/gate/route.h"
#include "ops/gate/stock.h"

namespace hotops::ops::gate {
namespace {

using namespace hotops::testing;

HOTOPS_DEVICE_SUITE(Gates);

Routes own_kernel(c10::Device device) { return {device.is_cpu() ? routes::kCpu : routes::kCuda}; }

at::Tensor wide(const at::Tensor& tensor) { return tensor.to(c10::kDouble); }

/// One rounding to the dtype, and a few to the fp32 or fp64 that computed it.
void expect_rounded(const at::Tensor& got, const at::Tensor& exact) {
  const auto dtype = got.scalar_type();
  const double slack = dtype == c10::kDouble ? 1e-14 : 2e-6;
  const double rounding = dtype == c10::kHalf ? 0x1p-11 : dtype == c10::kBFloat16 ? 0x1p-8 : 0;
  EXPECT_TRUE(wide(got).allclose(exact, rounding + slack, slack))
      << c10::str(dtype, got.sizes(), got.strides());
}

std::vector<at::Tensor> layouts(c10::ScalarType dtype, c10::Device device) {
  const at::Tensor base = at::randn({3, 8, 33, 40}, device).to(dtype);
  return {base,
          base.contiguous(c10::MemoryFormat::ChannelsLast),
          base.transpose(0, 2),
          base.flatten().slice(0, 1, 30002),
          base.slice(3, 8, 32),
          base.slice(3, 1, 38),
          base.slice(3, 0, 40, 3),
          base[0][0][0][0]};
}

TEST_P(Gates, MatchFloat64InEveryDtypeAndLayout) {
  for (const auto dtype : {c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kDouble}) {
    const std::vector<at::Tensor> ups = layouts(dtype, device());
    auto up = ups.begin();
    for (const at::Tensor& x : layouts(dtype, device())) {
      const at::Tensor grad = at::randn(x.sizes(), x.options());
      for (const double beta : {1.0, 1.702, -0.5}) {
        const at::Tensor y = by_routes(own_kernel(device()), [&] { return swish(x, beta); });
        expect_rounded(y, stock::swish(wide(x), beta));
        EXPECT_EQ(y.strides(), stock::swish(x, beta).strides());
        expect_rounded(
            by_routes(own_kernel(device()), [&] { return swish_backward(grad, x, beta); }),
            stock::swish_backward(wide(grad), wide(x), beta));
      }
      expect_rounded(by_routes(own_kernel(device()), [&] { return swiglu(x, *up); }),
                     stock::swiglu(wide(x), wide(*up)));
      at::Tensor dgate;
      at::Tensor dup;
      EXPECT_EQ(routes_of([&] { std::tie(dgate, dup) = swiglu_backward(grad, x, *up); }),
                own_kernel(device()));
      const auto [exact_dgate, exact_dup] = stock::swiglu_backward(wide(grad), wide(x), wide(*up));
      expect_rounded(dgate, exact_dgate);
      expect_rounded(dup, exact_dup);
      ++up;
    }
  }
}

TEST_P(Gates, SwishIsWithinFourUlp) {
  // Every finite float on a GPU; a CPU has time for a sample.
  const int64_t stride = device().is_cuda() ? 1 : 1009;
  constexpr int64_t kBatch = int64_t{1} << 26;
  const int64_t end = std::bit_cast<int32_t>(kInf);
  double worst_ulp = 0;
  for (int64_t first = 0; first < end; first += kBatch) {
    const at::Tensor sizes = at::arange(first, std::min(first + kBatch, end), stride,
                                        at::device(device()).dtype(c10::kInt))
                                 .view(c10::kFloat);
    for (const at::Tensor& x : {sizes, -sizes}) {
      const at::Tensor exact = stock::swish(wide(x), 1);
      const at::Tensor error = (wide(swish(x, 1)) - exact).abs();
      const at::Tensor ulp = (exact.abs().log2().floor().clamp_min(-126) - 23).exp2();
      worst_ulp = std::max(
          worst_ulp, (error / ulp).masked_fill(x.lt(-87), 0).nan_to_num(kInf).max().item<double>());
      EXPECT_LT(error.masked_fill(x.ge(-87), 0).max().item<double>(), 1e-35);
    }
  }
  EXPECT_LE(worst_ulp, 4);
}

TEST_P(Gates, SwishKeepsStocksSpecialValues) {
  for (const auto dtype : {c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kDouble}) {
    const at::Tensor y = swish(floats({kInf, -kInf, kNan, -10000}, device()).to(dtype), 1);
    EXPECT_TRUE(same(y, floats({kInf, kNan, kNan, 0}, device()).to(dtype)));
    EXPECT_TRUE(std::signbit(y[3].item<double>()));
    const at::Tensor x = floats({0, -100}, device()).to(dtype);
    const at::Tensor slope = swish_backward(x * 0 + 1, x, 1);
    EXPECT_EQ(slope[0].item<double>(), 0.5);
    EXPECT_NEAR(slope[1].item<double>(), 0, 1e-35);
  }
}

TEST_P(Gates, GradientsAreOneAndZeroAtTheLargestNumbers) {
  for (const auto& [dtype, largest] : {std::pair{c10::kHalf, 65504.0},
                                       {c10::kBFloat16, 3.38e38},
                                       {c10::kFloat, 3.4e38},
                                       {c10::kDouble, 1.79e308}}) {
    const at::Tensor x = wide(floats({1, -1}, device())).mul(largest).to(dtype);
    const at::Tensor ones = x.new_ones({2});
    const at::Tensor step = x.gt(0).to(dtype);
    for (const auto backward : {swish_backward, stock::swish_backward}) {
      for (const double beta : {1.0, 1.702, 1e4}) {
        EXPECT_TRUE(same(backward(ones, x, beta), step)) << dtype << beta;
        EXPECT_TRUE(same(backward(ones, x, -beta), 1 - step)) << dtype << beta;
      }
    }
    for (const auto backward : {swiglu_backward, stock::swiglu_backward}) {
      const auto [dgate, dup] = backward(ones, x, ones);
      EXPECT_TRUE(same(dgate, step)) << dtype;
      EXPECT_TRUE(same(dup, x * step)) << dtype;
    }
  }
}

TEST_P(Gates, SayWhyTheyGoToStock) {
  const auto reason = [](const at::Tensor& x) { return stock_reason_of([&] { swiglu(x, x); }); };
  const at::Tensor x = at::randn({3}, device());
  EXPECT_EQ(reason(x), "");
  EXPECT_EQ(reason(x.to(c10::kInt)), "input");
  EXPECT_EQ(reason(x.slice(0, 0, 0)), "size");
  EXPECT_EQ(reason(x.to(c10::kMeta)), "device");
}

TEST(CpuGates, WriteTheirResultsOnlyOnceWhenAlgorithmsAreDeterministic) {
  for (const at::Tensor& x : layouts(c10::kFloat, c10::kCPU)) {
    const auto [dgate, dup] = swiglu_backward(x, x, x);
    std::tuple<at::Tensor, at::Tensor> got;
    EXPECT_FALSE(fills_when_deterministic([&] { got = swiglu_backward(x, x, x); }));
    EXPECT_TRUE(same(std::get<0>(got), dgate) && same(std::get<1>(got), dup));
    EXPECT_EQ(std::get<0>(got).strides(), dgate.strides());
  }
}

TEST_P(Gates, IntegersGoToStock) {
  const at::Tensor x = floats({1, 2}, device()).to(c10::kLong);
  const at::Tensor y = by_routes({routes::kStock}, [&] { return swish(x, 1); });
  EXPECT_TRUE(y.allclose(floats({0.7311F, 1.7616F}, device()), 0, 1e-4));
}

TEST_P(Gates, SwigluReadsTheHalvesOfOneTensor) {
  const auto halves = floats({0, 1, 2, 3, -1, 2, 4, 5}, device()).view({2, 4}).chunk(2, 1);
  const at::Tensor y =
      by_routes(own_kernel(device()), [&] { return swiglu(halves[0], halves[1]); });
  EXPECT_TRUE(y.allclose(floats({0, 2.1932F, -1.0758F, 8.8080F}, device()).view({2, 2}), 0, 1e-4));
}

TEST_P(Gates, SwigluBroadcastsIntoStocksLayout) {
  const at::Tensor gate = at::randn({5, 9, 37}, device());
  const at::Tensor up = at::randn({9, 1}, device());
  expect_rounded(by_routes(own_kernel(device()), [&] { return swiglu(gate, up); }),
                 stock::swiglu(wide(gate), wide(up)));
  const at::Tensor narrow = gate.as_strided({2, 1, 3, 1}, {3, 6, 1, 6});
  const at::Tensor permuted = gate.as_strided({2, 3, 3, 1}, {1, 2, 6, 1});
  expect_rounded(swiglu(narrow, permuted), stock::swiglu(wide(narrow), wide(permuted)));
  EXPECT_EQ(swiglu(narrow, permuted).strides(), stock::swiglu(narrow, permuted).strides());
}

}  // namespace
}  // namespace hotops::ops::gate
