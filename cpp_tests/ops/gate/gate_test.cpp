#include "ops/gate/gate.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>

#include <bit>

#include "cpp_tests/ops/support.h"
#include "ops/gate/route.h"
#include "ops/gate/stock.h"

namespace hotops::testing {
namespace {

HOTOPS_DEVICE_SUITE(Gates);

Routes own_kernel(c10::Device device) {
  return {device.is_cpu() ? ops::gate::routes::kCpu : ops::gate::routes::kCuda};
}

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
        const at::Tensor y =
            by_routes(own_kernel(device()), [&] { return ops::gate::swish(x, beta); });
        expect_rounded(y, ops::gate::stock::swish(wide(x), beta));
        EXPECT_EQ(y.strides(), ops::gate::stock::swish(x, beta).strides());
        expect_rounded(by_routes(own_kernel(device()),
                                 [&] { return ops::gate::swish_backward(grad, x, beta); }),
                       ops::gate::stock::swish_backward(wide(grad), wide(x), beta));
      }
      expect_rounded(by_routes(own_kernel(device()), [&] { return ops::gate::swiglu(x, *up); }),
                     ops::gate::stock::swiglu(wide(x), wide(*up)));
      at::Tensor dgate;
      at::Tensor dup;
      EXPECT_EQ(routes_of([&] { std::tie(dgate, dup) = ops::gate::swiglu_backward(grad, x, *up); }),
                own_kernel(device()));
      const auto [exact_dgate, exact_dup] =
          ops::gate::stock::swiglu_backward(wide(grad), wide(x), wide(*up));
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
      const at::Tensor exact = ops::gate::stock::swish(wide(x), 1);
      const at::Tensor error = (wide(ops::gate::swish(x, 1)) - exact).abs();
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
    const at::Tensor y =
        ops::gate::swish(floats({kInf, -kInf, kNan, -10000}, device()).to(dtype), 1);
    EXPECT_TRUE(same(y, floats({kInf, kNan, kNan, 0}, device()).to(dtype)));
    EXPECT_TRUE(std::signbit(y[3].item<double>()));
    const at::Tensor x = floats({0, -100}, device()).to(dtype);
    const at::Tensor slope = ops::gate::swish_backward(x * 0 + 1, x, 1);
    EXPECT_EQ(slope[0].item<double>(), 0.5);
    EXPECT_NEAR(slope[1].item<double>(), 0, 1e-35);
  }
}

TEST_P(Gates, IntegersGoToStock) {
  const at::Tensor x = floats({1, 2}, device()).to(c10::kLong);
  const at::Tensor y =
      by_routes({ops::gate::routes::kStock}, [&] { return ops::gate::swish(x, 1); });
  EXPECT_TRUE(y.allclose(floats({0.7311F, 1.7616F}, device()), 0, 1e-4));
}

TEST_P(Gates, SwigluReadsTheHalvesOfOneTensor) {
  const auto halves = floats({0, 1, 2, 3, -1, 2, 4, 5}, device()).view({2, 4}).chunk(2, 1);
  const at::Tensor y =
      by_routes(own_kernel(device()), [&] { return ops::gate::swiglu(halves[0], halves[1]); });
  EXPECT_TRUE(y.allclose(floats({0, 2.1932F, -1.0758F, 8.8080F}, device()).view({2, 2}), 0, 1e-4));
}

TEST_P(Gates, SwigluBroadcastsIntoStocksLayout) {
  const at::Tensor gate = at::randn({5, 9, 37}, device());
  const at::Tensor up = at::randn({9, 1}, device());
  expect_rounded(by_routes(own_kernel(device()), [&] { return ops::gate::swiglu(gate, up); }),
                 ops::gate::stock::swiglu(wide(gate), wide(up)));
  const at::Tensor narrow = gate.as_strided({2, 1, 3, 1}, {3, 6, 1, 6});
  const at::Tensor permuted = gate.as_strided({2, 3, 3, 1}, {1, 2, 6, 1});
  expect_rounded(ops::gate::swiglu(narrow, permuted),
                 ops::gate::stock::swiglu(wide(narrow), wide(permuted)));
  EXPECT_EQ(ops::gate::swiglu(narrow, permuted).strides(),
            ops::gate::stock::swiglu(narrow, permuted).strides());
}

}  // namespace
}  // namespace hotops::testing
