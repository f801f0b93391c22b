// matmul and linear as a caller meets them.

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include "cpp_tests/ops/matmul/support.h"

namespace hotops::testing {
namespace {

HOTOPS_DEVICE_SUITE(Products);

TEST_F(OnHopper, ServesBatchesBiasesAndLinear) {
  const at::Tensor a = at::randn({4, 1024, 1024}, kGpu);
  const at::Tensor b = at::randn({1024, 768}, kGpu);
  for (const at::Tensor& rows : {a, a.transpose(0, 1), a.slice(1, 1), a.transpose(1, 2)}) {
    const at::Tensor c = on_hopper(rows, b);
    EXPECT_LE(relative_error(c, exact_product(rows, b)), 1e-6);
    EXPECT_EQ(c.strides(), rows.matmul(b).strides());
  }
  for (const at::Tensor& bias : {at::randn({1, 1, 768}, kGpu), at::randn({1024, 1}, kGpu),
                                 at::randn({2, 1, 1, 768}, kGpu)}) {
    EXPECT_LE(relative_error(on_hopper(a, b, bias, Activation::kGelu),
                             exact_product(a, b, bias, Activation::kGelu)),
              1e-6);
  }
  EXPECT_THROW(ops::matmul::linear(a, b.t(), at::randn({1, 1, 768}, kGpu), Activation::kNone),
               c10::Error);
  const at::Tensor x = a.flatten(0, 1);
  for (const at::Tensor& bias : {at::randn({768}, kGpu), at::randn({4096, 768}, kGpu)}) {
    const at::Tensor y = by_routes({ops::matmul::routes::kHopper}, [&] {
      return ops::matmul::linear(x, b.t().contiguous(), bias, Activation::kNone);
    });
    EXPECT_LE(relative_error(y, exact_product(x, b, bias)), 1e-6);
  }
}

TEST_F(OnHopper, GivesTheSameBitsEveryTimeAndSeesChangedWeights) {
  const at::Tensor a = at::randn({2048, 16384}, kGpu);
  const at::Tensor b = at::randn({16384, 768}, kGpu);
  const at::Tensor first = on_hopper(a, b);
  for (int run = 0; run < 20; ++run) ASSERT_TRUE(on_hopper(a, b).equal(first));
  EXPECT_TRUE(on_hopper(a, b.mul_(2)).equal(first * 2));
}

TEST_F(OnHopper, IndexesMoreThanFourBillionResults) {
  const at::Tensor a = at::randn({66000, 128}, kGpu);
  const at::Tensor b = at::randn({128, 65600}, kGpu);
  try {
    EXPECT_LE(relative_error(on_hopper(a, b).slice(0, -300), exact_product(a.slice(0, -300), b)),
              1e-6);
  } catch (const c10::OutOfMemoryError&) {
    GTEST_SKIP() << "not enough GPU memory";
  }
}

TEST_F(OnHopper, AllowingTf32GivesStockTf32) {
  const at::Tensor a = at::randn({2048, 2048}, kGpu);
  at::globalContext().setFloat32MatmulPrecision("high");
  EXPECT_TRUE(same(by_routes({ops::matmul::routes::kStock},
                             [&] { return ops::matmul::matmul(a, a, {}, Activation::kNone); }),
                   a.matmul(a)));
  at::globalContext().setFloat32MatmulPrecision("highest");
}

TEST_P(Products, SmallOnesAreStocks) {
  const at::Tensor a = at::randn({3, 17, 33}, device());
  const at::Tensor b = at::randn({33, 9}, device());
  const at::Tensor bias = at::randn({9}, device());
  EXPECT_TRUE(same(by_routes({ops::matmul::routes::kStock},
                             [&] { return ops::matmul::matmul(a, b, bias, Activation::kNone); }),
                   a.matmul(b) + bias));
  for (const Activation activation : kActivations) {
    EXPECT_LE(relative_error(ops::matmul::linear(a, b.t(), bias, activation),
                             exact_product(a, b, bias, activation)),
              1e-6);
  }
}

TEST_P(Products, AnEmptyOneIsItsBias) {
  const at::Tensor c = ops::matmul::matmul(at::zeros({2, 0}, device()), at::zeros({0, 2}, device()),
                                           floats({1, 2}, device()), Activation::kNone);
  EXPECT_TRUE(same(c, floats({1, 2, 1, 2}, device()).view({2, 2})));
}

TEST_P(Products, BadArgumentsRaise) {
  const at::Tensor a = at::zeros({2048, 2048}, device());
  EXPECT_THROW(ops::matmul::matmul(a, a.slice(0, 1), {}, Activation::kNone), c10::Error);
  EXPECT_THROW(ops::matmul::matmul(a, a.to(c10::kDouble), {}, Activation::kNone), c10::Error);
  EXPECT_THROW(ops::matmul::linear(a, a, at::zeros({3}, device()), Activation::kNone), c10::Error);
  EXPECT_THROW(ops::parse_activation("tanh"), c10::ValueError);
  if (device().is_cuda()) {
    EXPECT_THROW(ops::matmul::matmul(a, a.cpu(), {}, Activation::kNone), c10::Error);
  }
}

}  // namespace
}  // namespace hotops::testing
