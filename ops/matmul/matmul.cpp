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

namespace hotops::ops::matmul {
namespace {

bool is_fp32_on(c10::Device device, const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.scalar_type() == c10::kFloat && tensor.device() == device;
}

/// Rows of any batch times one matrix, all FP32 and on one GPU.
bool is_gpu_product(const at::Tensor& a, const at::Tensor& b) {
  return a.is_cuda() && is_fp32_on(a.device(), a) && is_fp32_on(a.device(), b) && a.dim() >= 2 &&
         b.dim() == 2 && a.size(-1) == b.size(0) && a.numel() > 0 && b.numel() > 0;
}

at::DimVector product_sizes(const at::Tensor& a, const at::Tensor& b) {
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(1);
  return sizes;
}

/// Whether adding the bias leaves the product's shape and dtype alone.
bool adds_in_place(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b) {
  return is_fp32_on(a.device(), bias) && at::is_expandable_to(bias.sizes(), product_sizes(a, b));
}

/// The epilogue adds one value per column.
bool fuses(const at::Tensor& bias, const at::Tensor& a, const at::Tensor& b) {
  return !bias.defined() ||
         (adds_in_place(bias, a, b) && (bias.dim() == 0 || bias.numel() == bias.size(-1)));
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

  at::Tensor result = run_on_hopper(a.reshape(folded), b, bias, activation, *plan);
  // A view would not be a fresh tensor.
  result.unsafeGetTensorImpl()->set_sizes_contiguous(product_sizes(a, b));
  return result;
}

/// Stock's swish is two passes, and slower than the `silu` that a model may have had in its place.
at::Tensor activate(const at::Tensor& x, Activation activation) {
  return activation == Activation::kSwish ? gate::swish(x, 1.0) : stock::activate(x, activation);
}

/// As `try_hopper`, for any bias.
std::optional<at::Tensor> try_with_bias(const at::Tensor& a, const at::Tensor& b,
                                        const at::Tensor& bias, Activation activation) {
  if (!is_gpu_product(a, b)) return std::nullopt;
  if (fuses(bias, a, b)) return try_hopper(a, b, bias, activation);
  std::optional<at::Tensor> sum = try_hopper(a, b, {}, Activation::kNone);
  if (!sum) return std::nullopt;
  sum = adds_in_place(bias, a, b) ? sum->add_(bias) : sum->add(bias);
  return activate(*sum, activation);
}

}  // namespace

at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& bias,
                  Activation activation) {
  if (auto result = try_with_bias(a, b, bias.value_or(at::Tensor()), activation))
    return *std::move(result);
  HOTOPS_ROUTE(routes::kStock);
  return activate(stock::matmul(a, b, bias, Activation::kNone), activation);
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias, Activation activation) {
  if (weight.is_cuda() && is_plain(weight) && weight.dim() == 2) {
    const at::Tensor b = weight.t();
    const at::Tensor addend = bias.value_or(at::Tensor());
    // Whether stock takes any other bias depends on how it folds x.
    const bool takes_bias =
        !addend.defined() || (is_gpu_product(x, b) && adds_in_place(addend, x, b) &&
                              (x.dim() == 2 || addend.dim() <= 1));
    if (auto result = takes_bias ? try_with_bias(x, b, addend, activation) : std::nullopt)
      return *std::move(result);
  }
  HOTOPS_ROUTE(routes::kStock);
  return activate(stock::linear(x, weight, bias, Activation::kNone), activation);
}

}  // namespace hotops::ops::matmul
