#include "ops/matmul/matmul.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include "ops/common/device.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/gate/gate.h"
#include "ops/matmul/hopper.h"
#include "ops/matmul/route.h"
#include "ops/matmul/stock.h"

namespace hotops::ops {
namespace {

bool is_fp32_on(c10::Device device, const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.scalar_type() == c10::kFloat && tensor.device() == device;
}

/// Rows of any batch times one matrix, all FP32 and on one GPU.
bool is_gpu_product(const at::Tensor& a, const at::Tensor& b) {
  return a.is_cuda() && is_fp32_on(a.device(), a) && is_fp32_on(a.device(), b) && a.dim() >= 2 &&
         b.dim() == 2 && a.size(-1) == b.size(0) && a.numel() > 0 && b.numel() > 0;
}

/// The epilogue adds one value per column, which must leave the product's shape and dtype alone.
bool fuses(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b) {
  return !bias.defined() ||
         (is_fp32_on(a.device(), bias) && bias.dim() <= a.dim() &&
          (bias.numel() == 1 || (bias.numel() == b.size(1) && bias.size(-1) == b.size(1))));
}

/// A matrix that stock's `linear` would add to the product of two matrices.
bool is_addmm_bias(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b) {
  return a.dim() == 2 && is_fp32_on(a.device(), bias) &&
         at::is_expandable_to(bias.sizes(), {a.size(0), b.size(1)});
}

bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

/// The product by the Hopper route, or nothing if stock does better.
std::optional<at::Tensor> try_hopper(const at::Tensor& a, const at::Tensor& b,
                                     const at::Tensor& bias, Activation activation) {
  const at::DimVector folded{a.numel() / b.size(0), b.size(0)};
  const auto strides = at::detail::computeStride(a.sizes(), a.strides(), folded);
  MatmulCall call{.problem = {.m = folded[0],
                              .n = b.size(1),
                              .k = folded[1],
                              .a = {nullptr, folded[1], 1},
                              .b = view_of(b)},
                  .gpu = gpu_of(a.device()),
                  .allows_tf32 = allows_tf32(),
                  .gathers_a = !strides};
  if (strides) call.problem.a = {a.const_data_ptr<float>(), (*strides)[0], (*strides)[1]};
  const std::optional<cuda::MatmulPlan> plan = choose_route(call);
  if (!plan) return std::nullopt;

  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(1);
  at::Tensor result = run_on_hopper(a.reshape(folded), b, bias, activation, *plan);
  result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);  // A view would not be a fresh tensor.
  return result;
}

/// Stock's swish is two passes, and slower than the `silu` that a model may have had in its place.
at::Tensor activate(const at::Tensor& x, Activation activation) {
  return activation == Activation::kSwish ? swish(x, 1.0) : stock::activate(x, activation);
}

}  // namespace

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  Activation activation) {
  if (is_gpu_product(a, b)) {
    const at::Tensor addend = bias.value_or(at::Tensor());
    if (fuses(addend, a, b)) {
      if (auto result = try_hopper(a, b, addend, activation)) return *std::move(result);
    } else if (const auto product = try_hopper(a, b, {}, Activation::kNone)) {
      return activate(product->add(addend), activation);
    }
  }
  HOTOPS_ROUTE(kMatmulStock);
  return activate(stock::matmul(a, b, bias, Activation::kNone), activation);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Activation activation) {
  if (weight.is_cuda() && is_plain(weight) && weight.dim() == 2) {
    const at::Tensor b = weight.t();
    const at::Tensor addend = bias.value_or(at::Tensor());
    if (is_gpu_product(x, b) && fuses(addend, x, b)) {
      if (auto result = try_hopper(x, b, addend, activation)) return *std::move(result);
    } else if (is_gpu_product(x, b) && is_addmm_bias(addend, x, b)) {
      if (auto product = try_hopper(x, b, {}, Activation::kNone))
        return activate(product->add_(addend), activation);
    }
  }
  HOTOPS_ROUTE(kMatmulStock);
  return activate(stock::linear(x, weight, bias, Activation::kNone), activation);
}

}  // namespace hotops::ops
