// From tensors to a Problem. A call that is not valid goes to stock, which raises its own error.
#include "ops/norm/norm.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/add.h>
#include <c10/util/accumulate.h>

#include "ops/common/device.h"
#include "ops/common/results.h"
#include "ops/common/route.h"
#include "ops/common/tensors.h"
#include "ops/norm/launch.h"
#include "ops/norm/layout.h"
#include "ops/norm/route.h"
#include "ops/norm/stock.h"

namespace hotops::ops::norm {
namespace {

/// The arguments of any of the norms, but for what is normalized. It borrows them.
struct Options {
  bool is_centered;
  Shape shape;
  const OptionalTensor& weight;
  const OptionalTensor& bias;
  std::optional<double> eps;
};

/// Whether one kernel can read both.
bool are_alike(const at::Tensor& x, const at::Tensor& other) {
  return is_plain(x) && is_plain(other) && x.dtype() == other.dtype() &&
         x.device() == other.device();
}

bool fits(const OptionalTensor& tensor, const at::Tensor& x, at::IntArrayRef sizes) {
  return !is_given(tensor) || (are_alike(x, *tensor) && tensor->sizes() == sizes);
}

/// The norm of something with these sizes, and the dtype and device of `x`.
Call call_of(const at::Tensor& x, at::IntArrayRef sizes, const Options& options) {
  Call call{.dtype = std::nullopt, .max_size = max_size_on(x.device())};
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(options.shape);
  if (shape.empty() || shape.size() > sizes.size()) return call;
  const size_t leading = sizes.size() - shape.size();
  if (sizes.slice(leading) != shape || !is_plain(x) || !fits(options.weight, x, shape) ||
      !fits(options.bias, x, shape))
    return call;
  call.dtype = kernel_dtype(x.scalar_type());
  call.rows = c10::multiply_integers(sizes.slice(0, leading));
  call.width = c10::multiply_integers(shape);
  return call;
}

/// Shows tensors to the kernels: in place if they can read them so, and else as copies that last as
/// long as this object.
class Inputs {
 public:
  Operand rows(const at::Tensor& tensor, int64_t width) {
    if (const auto rows = rows_of(tensor, tensor.sizes(), width)) return *rows;
    return rows_of(copy_of(tensor), tensor.sizes(), width).value();
  }

  const void* row(const OptionalTensor& tensor) {
    if (!is_given(tensor)) return nullptr;
    return (tensor->is_contiguous() ? *tensor : copy_of(*tensor)).const_data_ptr();
  }

  Norm norm(const Call& call, const Operand& x, const Options& options) {
    return {.is_centered = options.is_centered,
            .rows = call.rows,
            .width = call.width,
            .eps = static_cast<float>(options.eps.value_or(default_eps(at::kFloat))),
            .x = x,
            .weight = row(options.weight)};
  }

 private:
  const at::Tensor& copy_of(const at::Tensor& tensor) {
    return copies_.emplace_back(tensor.contiguous());
  }

  c10::SmallVector<at::Tensor, 4> copies_;
};

void* data_of(const at::Tensor& result) {
  return result.defined() && result.numel() > 0 ? result.mutable_data_ptr() : nullptr;
}

at::Tensor norm_of(const at::Tensor& x, const Options& options) {
  const auto& [is_centered, shape, weight, bias, eps] = options;
  Call call = call_of(x, x.sizes(), options);
  if (call.dtype && !is_centered && is_channels_last(x)) call.dtype.reset();
  if (const char* reason = why_stock(call)) {
    HOTOPS_STOCK_ROUTE(routes::kStock, reason);
    return is_centered ? stock::layer_norm(x, shape, weight, bias, eps.value())
                       : stock::rms_norm(x, shape, weight, eps);
  }
  Inputs inputs;
  at::Tensor result = empty_result(x.sizes(), x);
  launch(Forward{inputs.norm(call, inputs.rows(x, call.width), options), Operand(),
                 inputs.row(bias), data_of(result), nullptr},
         x.device());
  return result;
}

/// Adds in our kernel, if that can read both inputs in place. Empty if it cannot.
std::optional<NormAndSum> fused(const at::Tensor& x, const at::Tensor& residual,
                                at::IntArrayRef sizes, const Options& options, Sum wanted) {
  const Call call = call_of(x, sizes, options);
  if (why_stock(call)) return std::nullopt;
  const std::optional<Operand> first = rows_of(x, sizes, call.width);
  const std::optional<Operand> second = rows_of(residual, sizes, call.width);
  if (!first || !second) return std::nullopt;
  Inputs inputs;
  at::Tensor result = empty_result(sizes, x);
  at::Tensor sum = wanted == Sum::kDropped ? at::Tensor() : empty_result(sizes, x);
  launch(Forward{inputs.norm(call, *first, options), *second, inputs.row(options.bias),
                 data_of(result), data_of(sum)},
         x.device());
  return NormAndSum(std::move(result), std::move(sum));
}

NormAndSum norm_of_sum(const at::Tensor& x, const at::Tensor& residual, const Options& options,
                       Sum wanted) {
  at::Tensor sum;
  if (are_alike(x, residual)) {
    const at::DimVector sizes = at::infer_size_dimvector(x.sizes(), residual.sizes());
    // The strides of an RMS norm may follow those of the sum.
    const bool takes_any_strides =
        wanted != Sum::kAsStock && (options.is_centered || !may_be_channels_last(sizes));
    if (takes_any_strides || has_contiguous_sum(x, residual, sizes)) {
      if (auto results = fused(x, residual, sizes, options, wanted)) return *std::move(results);
    }
    // The addition doubles as the copy that makes the rows contiguous.
    if (takes_any_strides) at::add_out(sum = empty_result(sizes, x), x, residual);
  }
  if (!sum.defined()) sum = x.add(residual);
  at::Tensor result = norm_of(sum, options);
  if (wanted == Sum::kDropped) return {std::move(result), at::Tensor()};
  return {std::move(result), wanted == Sum::kContiguous ? sum.contiguous() : sum};
}

}  // namespace

at::Tensor layer_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                      const OptionalTensor& bias, double eps) {
  return norm_of(x, {/*is_centered=*/true, shape, weight, bias, eps});
}

at::Tensor rms_norm(const at::Tensor& x, Shape shape, const OptionalTensor& weight,
                    std::optional<double> eps) {
  return norm_of(x, {/*is_centered=*/false, shape, weight, std::nullopt, eps});
}

NormAndSum add_layer_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                          const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                          Sum sum) {
  return norm_of_sum(x, residual, {/*is_centered=*/true, shape, weight, bias, eps}, sum);
}

NormAndSum add_rms_norm(const at::Tensor& x, const at::Tensor& residual, Shape shape,
                        const OptionalTensor& weight, std::optional<double> eps, Sum sum) {
  return norm_of_sum(x, residual, {/*is_centered=*/false, shape, weight, std::nullopt, eps}, sum);
}

Gradients backward(const at::Tensor& grad, const OptionalTensor& sum_grad, const at::Tensor& x,
                   const OptionalTensor& weight, int64_t dims, double eps, bool is_centered,
                   Wanted wanted) {
  TORCH_CHECK(0 < dims && dims <= x.dim(), "hotops::_norm_backward: cannot take rows of ", dims,
              " dims from a tensor that has ", x.dim());
  const at::IntArrayRef shape = x.sizes().slice(x.dim() - dims);
  const OptionalTensor no_bias;
  const Options options{is_centered, c10::fromIntArrayRefKnownNonNegative(shape), weight, no_bias,
                        eps};
  Call call = call_of(x, x.sizes(), options);
  if (!fits(grad, x, x.sizes()) || !fits(sum_grad, x, x.sizes())) call.dtype.reset();
  if (const char* reason = why_stock(call)) {
    HOTOPS_STOCK_ROUTE(routes::kStock, reason);
    return is_centered && call.dtype && x.numel() > 0
               ? stock::fused_backward(grad, sum_grad, x, weight, dims, eps, wanted)
               : stock::backward(grad, sum_grad, x, weight, dims, eps, is_centered, wanted);
  }
  const auto gradient = [&](bool is_wanted, at::IntArrayRef sizes) {
    return is_wanted ? empty_result(sizes, x) : empty_result({0}, x);
  };
  const at::Tensor of_x = gradient(wanted[0], x.sizes());
  const at::Tensor of_weight = gradient(wanted[1], shape), of_bias = gradient(wanted[2], shape);
  Inputs inputs;
  launch(Backward{inputs.norm(call, inputs.rows(x, call.width), options),
                  inputs.rows(grad, call.width),
                  is_given(sum_grad) && wanted[0] ? inputs.rows(*sum_grad, call.width) : Operand(),
                  data_of(of_x), data_of(of_weight), data_of(of_bias)},
         x.device());
  return {of_x, of_weight, of_bias};
}

}  // namespace hotops::ops::norm
