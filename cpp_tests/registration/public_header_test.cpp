// <hotops/ops.h> from a program with no Python. The Python tests cover the kernels behind it.
#include <ATen/ops/rand.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <hotops/ops.h>

#include <future>
#include <vector>

#include "cpp_tests/devices.h"

namespace {

HOTOPS_DEVICE_SUITE(PublicHeader);

at::Tensor floats(at::Device device, at::ArrayRef<float> values) {
  return at::tensor(values).to(device);
}

::testing::AssertionResult holds(const at::Tensor& actual, at::ArrayRef<float> expected) {
  const at::Tensor values = actual.detach().flatten().to(at::kCPU, at::kFloat);
  if (values.allclose(at::tensor(expected), 1e-6, 0)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "got " << c10::str(values);
}

TEST_P(PublicHeader, ScansTakeEachOption) {
  const at::Tensor x = floats(device(), {1, 2, 4});
  const at::Tensor mask = floats(device(), {1, 0, 2});
  EXPECT_TRUE(holds(hotops::cumsum(x, 0), {1, 3, 7}));
  EXPECT_TRUE(holds(hotops::cumsum(x, 0, {.reverse = true}), {7, 6, 4}));
  EXPECT_TRUE(holds(hotops::cumsum(x, 0, {.exclusive = true}), {0, 1, 3}));
  EXPECT_EQ(hotops::cumsum(x, 0, {.dtype = at::kLong}).scalar_type(), at::kLong);
  EXPECT_TRUE(holds(hotops::masked_cumsum(x, mask, 0), {1, 1, 9}));
  EXPECT_TRUE(holds(hotops::masked_cumsum(x, mask, 0, {.reverse = true}), {9, 8, 8}));
  EXPECT_TRUE(holds(hotops::masked_cumsum(x, mask, 0, {.exclusive = true}), {0, 1, 1}));
  EXPECT_TRUE(holds(hotops::masked_cumsum(x, mask, 0, {.drop_masked = true}), {1, 1, 5}));
  EXPECT_EQ(hotops::masked_cumsum(x, mask, 0, {.dtype = at::kLong}).scalar_type(), at::kLong);
}

TEST_P(PublicHeader, GatesTakeTheirArgumentsInOrder) {
  const at::Tensor x = floats(device(), {1});
  EXPECT_TRUE(holds(hotops::swish(x), {0.7310586F}));
  EXPECT_TRUE(holds(hotops::swish(x, 2.0), {0.8807971F}));
  EXPECT_TRUE(holds(hotops::swiglu(x, floats(device(), {10})), {7.310586F}));
}

TEST_P(PublicHeader, NormsTakeTheirArgumentsInOrder) {
  const at::Tensor x = floats(device(), {-3, 3}), residual = floats(device(), {2, -2});
  const at::Tensor weight = floats(device(), {10, 20}), bias = floats(device(), {1, 2});
  EXPECT_TRUE(holds(hotops::layer_norm(x, {2}, weight, bias, 16), {-5, 14}));
  EXPECT_TRUE(holds(hotops::rms_norm(x, {2}, weight, 16), {-6, 12}));
  const auto [layer, sum] = hotops::add_layer_norm(x, residual, {2}, weight, bias, 3);
  EXPECT_TRUE(holds(layer, {-4, 12}));
  EXPECT_TRUE(holds(sum, {-1, 1}));
  EXPECT_TRUE(holds(std::get<0>(hotops::add_rms_norm(x, residual, {2}, weight, 3)), {-5, 10}));
}

TEST_P(PublicHeader, RotaryTakesCosinesBeforeSines) {
  const at::Tensor x = floats(device(), {1, 2});
  EXPECT_TRUE(holds(hotops::rotary(x, floats(device(), {10, 10}), x), {8, 22}));
}

TEST_P(PublicHeader, ProductsTakeBiasAndActivation) {
  const at::Tensor x = floats(device(), {1, 10});
  const at::Tensor weight = floats(device(), {1, 2, 3, 4}).view({2, 2});
  const at::Tensor bias = floats(device(), {-50, 1});
  EXPECT_TRUE(holds(hotops::matmul(x, weight), {31, 42}));
  EXPECT_TRUE(holds(hotops::matmul(x, weight, bias, "relu"), {0, 43}));
  EXPECT_TRUE(holds(hotops::linear(x, weight), {21, 43}));
  EXPECT_TRUE(holds(hotops::linear(x, weight, bias, "relu"), {0, 44}));
}

TEST_P(PublicHeader, AttentionTakesEachOption) {
  const auto column = [&](at::ArrayRef<float> values) {
    return floats(device(), values).view({1, -1, 1});
  };
  const at::Tensor query = column({1, 1}), key = column({1, 0}), value = column({2, 6});
  EXPECT_TRUE(holds(hotops::attention(query, key, value), {3.0757657F, 3.0757657F}));
  EXPECT_TRUE(holds(hotops::attention(query, key, value, {.attn_mask = key.eq(0).mT()}), {6, 6}));
  EXPECT_TRUE(holds(hotops::attention(query, key, value, {.dropout_p = 1}), {0, 0}));
  EXPECT_TRUE(holds(hotops::attention(query, key, value, {.is_causal = true, .scale = 0}), {2, 4}));
  const at::Tensor heads = column({3, 7}).view({2, 1, 1});
  EXPECT_TRUE(holds(hotops::attention(heads.repeat({2, 1, 1}), heads, heads, {.enable_gqa = true}),
                    {3, 3, 7, 7}));
}

TEST_P(PublicHeader, ErrorsKeepTheirClass) {
  const at::Tensor x = floats(device(), {1, 2});
  EXPECT_THROW(hotops::cumsum(x, 1), c10::IndexError);
  EXPECT_THROW(hotops::matmul(x, x, std::nullopt, "tanh"), c10::ValueError);
}

TEST_P(PublicHeader, WorksInInferenceMode) {
  const c10::InferenceMode mode;
  EXPECT_TRUE(holds(hotops::cumsum(floats(device(), {1, 2}), 0), {1, 3}));
}

/// The gradient for x of a sum over the scans, gates and products.
at::Tensor gradient(const at::Tensor& input, const at::Tensor& weight) {
  const at::Tensor x = input.detach().requires_grad_();
  at::Tensor y = hotops::linear(hotops::matmul(x, weight), weight);
  y = hotops::swiglu(hotops::swish(y), y);
  hotops::cumsum(hotops::masked_cumsum(y, input.gt(0.5), 0), 1).sum().backward();
  return x.grad();
}

TEST_P(PublicHeader, EightThreadsGetTheGradientOfStock) {
  const at::Tensor input = at::rand({64, 48}, at::kDouble).to(device());
  const at::Tensor weight = at::rand({48, 48}, at::kDouble).div(24).to(device());

  const at::Tensor x = input.detach().requires_grad_();
  const at::Tensor y = x.matmul(weight).matmul(weight.t());
  const at::Tensor gate = y.mul(y.sigmoid());
  gate.mul(gate.sigmoid()).mul(y).mul(input.gt(0.5)).cumsum(0).cumsum(1).sum().backward();

  std::vector<std::future<at::Tensor>> threads(8);
  for (auto& thread : threads) thread = std::async(std::launch::async, gradient, input, weight);
  for (auto& thread : threads) EXPECT_TRUE(thread.get().allclose(x.grad(), 1e-12, 0));
}

}  // namespace
