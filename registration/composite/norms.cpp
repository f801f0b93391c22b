// A written-out RMS norm, and any norm of a residual sum: in one pass of our norm kernels, wherever
// that equals their steps.
#include <ATen/ExpandUtils.h>
#include <ATen/InferSize.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/_unsafe_view.h>

#include <algorithm>

#include "ops/composite/rms_steps.h"
#include "ops/norm/norm.h"
#include "registration/common/autograd.h"
#include "registration/composite/linears.h"
#include "registration/norm/operators.h"

namespace hotops::registration::composite {
namespace {

using ops::is_given;
using ops::composite::RmsSteps;
using ops::norm::NormAndSum;
using ops::norm::Sum;

/// Whether a call on `x` runs as written, on rows that have elements.
bool has_plain_rows(In x) {
  return ops::composite::is_ordinary(x) && x.dim() > 0 && x.numel() > 0 &&
         !at::autocast::is_autocast_enabled(x.device().type());
}

/// One call of a layer norm or an RMS norm.
struct NormCall {
  bool is_centered;
  IntArrayRef shape;
  OptionalTensor weight;
  OptionalTensor bias;
  std::optional<double> eps;

  Tensor of(In x) const {
    const c10::SymIntArrayRef sizes = c10::fromIntArrayRefSlow(shape);
    return is_centered ? norm::LayerNorm::call(x, sizes, weight, bias, *eps)
                       : norm::RmsNorm::call(x, sizes, weight, eps);
  }

  /// Only a direct call can leave the sum out, or write it contiguous at once.
  NormAndSum of_sum(In a, In b, bool keeps_sum) const {
    const c10::SymIntArrayRef sizes = c10::fromIntArrayRefSlow(shape);
    if (!may_bypass_dispatcher({a, b, weight.value_or(Tensor()), bias.value_or(Tensor())})) {
      return is_centered ? norm::AddLayerNorm::call(a, b, sizes, weight, bias, *eps)
                         : norm::AddRmsNorm::call(a, b, sizes, weight, eps);
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    const Sum sum = keeps_sum ? Sum::kContiguous : Sum::kDropped;
    return is_centered ? ops::norm::add_layer_norm(a, b, sizes, weight, bias, *eps, sum)
                       : ops::norm::add_rms_norm(a, b, sizes, weight, eps, sum);
  }
};

/// What one call can do of the steps on rows like those of `x`, read as `dtype`. A backward pass
/// must not need a tensor that stock's would not, since the model may overwrite it: so not an input
/// of which stock saves a cast, nor one that wants no gradient itself.
std::optional<RmsSteps::Share> share_for(const RmsSteps& steps, In x, c10::ScalarType dtype,
                                         bool is_differentiated) {
  const bool weight_alone = !is_differentiated && any_wants_derivative(steps.weight());
  if (is_differentiated && dtype != steps.cast_dtype()) return std::nullopt;
  return steps.share_of_one_call(dtype, x.size(-1), x.device(), !weight_alone);
}

NormCall call_for(const RmsSteps& steps, RmsSteps::Share share, In x) {
  return {.is_centered = false,
          .shape = x.sizes().slice(x.dim() - 1),
          .weight = share.has_weight ? OptionalTensor(steps.weight()) : std::nullopt,
          .bias = std::nullopt,
          .eps = steps.eps()};
}

/// Element-wise steps keep the order of their input's strides, and a norm kernel does not.
Tensor laid_out_like(In x, In result) {
  if (x.is_contiguous()) return result.contiguous();
  const std::vector<int64_t> strides = at::infer_dense_strides(x.sizes(), x.strides());
  if (result.strides().equals(strides)) return result;
  return result.new_empty_strided(x.sizes(), strides).copy_(result);
}

Tensor run_steps(const RmsSteps& steps, In x) {
  // The strides of an expanded input have no order.
  if (has_plain_rows(x) && (x.is_contiguous() || std::ranges::count(x.strides(), 0) == 0)) {
    // Where the dtypes allow no call on x itself, they may allow one on its cast.
    for (const c10::ScalarType dtype : {x.scalar_type(), steps.working_dtype()}) {
      const auto share = share_for(steps, x, dtype, any_wants_derivative(x));
      if (!share) continue;
      const Tensor rows = dtype == x.scalar_type() ? x : x.to(dtype);
      return steps.finish(laid_out_like(x, call_for(steps, *share, x).of(rows)), *share);
    }
  }
  HOTOPS_STOCK_ROUTE(kStock, reasons::kInput);
  return steps.finish(steps.normalize(x), {});
}

Tensor stepwise_rms_norm(In x, std::string_view words, const OptionalTensor& weight, double eps) {
  return run_steps({StepwiseRmsNorm::kName, words, x.scalar_type(), weight.value_or(Tensor()), eps},
                   x);
}

/// All that `residual_norm` does once it has the two terms.
struct AfterTheTerms {
  std::optional<c10::ScalarType> sum_dtype;
  bool is_contiguous;
  at::OptionalIntArrayRef sum_shape;
  bool keeps_sum;
  std::string_view words;  ///< Of a written-out norm, for which `call` has no shape.
  bool is_written_out;
  NormCall call;

  RmsSteps steps_for(In sum) const {
    return {ResidualNorm::kName, words, sum.scalar_type(), call.weight.value_or(Tensor()),
            *call.eps};
  }

  NormAndSum from_sum(Tensor sum) const {
    if (sum_dtype && sum_dtype != sum.scalar_type()) sum = sum.to(*sum_dtype);
    if (is_contiguous) sum = sum.contiguous();
    if (sum_shape) sum = sum.reshape(*sum_shape);
    return {is_written_out ? run_steps(steps_for(sum), sum) : call.of(sum),
            keeps_sum ? sum : Tensor()};
  }

  /// The term that has the shape of the sum, if a contiguous sum of their dtype will do. Else null.
  const Tensor* whole_term(In first, In second) const {
    const c10::ScalarType dtype = first.scalar_type();
    if (!has_plain_rows(first) || !has_plain_rows(second) || second.scalar_type() != dtype ||
        sum_dtype.value_or(dtype) != dtype || first.device() != second.device()) {
      return nullptr;
    }
    // A layer norm's result is contiguous whatever its input is.
    const bool takes_any = is_contiguous || (call.is_centered && !keeps_sum);
    if (at::is_expandable_to(second.sizes(), first.sizes())) {
      return takes_any || first.is_contiguous() ? &first : nullptr;
    }
    return takes_any && at::is_expandable_to(first.sizes(), second.sizes()) ? &second : nullptr;
  }

  std::optional<NormAndSum> in_one_pass(In first, In second) const {
    // A fused norm is the sum's sibling, and a gradient by the sum would leave it out.
    if (keeps_sum && any_wants_derivative(first, second)) return std::nullopt;
    const Tensor* whole = whole_term(first, second);
    if (!whole) return std::nullopt;
    const c10::DimVector shape =
        sum_shape ? at::infer_size_dv(*sum_shape, whole->numel()) : c10::DimVector(whole->sizes());
    const size_t row_dims = is_written_out ? 1 : call.shape.size();
    if (row_dims > std::min(shape.size(), whole->sizes().size()) ||
        !std::equal(shape.end() - row_dims, shape.end(), whole->sizes().end() - row_dims)) {
      return std::nullopt;
    }
    const auto run = [&](const NormCall& fused) -> NormAndSum {
      auto [result, sum] = fused.of_sum(first, second, keeps_sum);
      result = sum_shape ? at::_unsafe_view(result.contiguous(), shape) : result.contiguous();
      if (!keeps_sum) return {result, Tensor()};
      return {result, sum_shape ? sum.contiguous().view(shape) : sum.contiguous()};
    };
    if (!is_written_out) return run(call);
    const RmsSteps steps = steps_for(*whole);
    const auto share =
        share_for(steps, *whole, whole->scalar_type(), any_wants_derivative(first, second));
    if (!share) return std::nullopt;
    const auto [result, sum] = run(call_for(steps, *share, *whole));
    return NormAndSum(steps.finish(result, *share), sum);
  }

  NormAndSum from_terms(In first, In second) const {
    std::optional<NormAndSum> fused = in_one_pass(first, second);
    return fused ? *std::move(fused) : from_sum(first.add(second));
  }
};

NormAndSum residual_norm(In x, In residual, std::string_view norm, at::OptionalIntArrayRef shape,
                         const OptionalTensor& weight, const OptionalTensor& bias,
                         std::optional<double> eps, const OptionalTensor& linear_weight,
                         const OptionalTensor& linear_bias, at::OptionalIntArrayRef product_shape,
                         bool residual_first, std::optional<c10::ScalarType> sum_dtype,
                         bool contiguous, at::OptionalIntArrayRef sum_shape, bool keep_sum) {
  const auto expect = [&](bool holds, const char* problem) {
    TORCH_CHECK_VALUE(holds, "hotops::residual_norm: with the norm '", norm, "', ", problem,
                      "; see docs/composites.md");
  };
  const bool is_centered = norm == "layer_norm";
  const bool is_written_out = !is_centered && norm != "rms_norm";
  expect(shape.has_value() != is_written_out,
         "a shape must be given for layer_norm and rms_norm, and for no steps");
  expect(eps || norm == "rms_norm", "eps must be given");
  expect(is_centered || !is_given(bias), "there can be no bias");
  expect(is_given(linear_weight) || (!is_given(linear_bias) && !product_shape),
         "linear_bias and product_shape need a linear_weight");

  const NormCall call{is_centered, shape.value_or(IntArrayRef()), weight, bias, eps};
  const AfterTheTerms rest{sum_dtype, contiguous, sum_shape, keep_sum, norm, is_written_out, call};
  Tensor term = x;
  if (is_given(linear_weight)) {
    const Projection projection{x, *linear_weight, linear_bias, product_shape};
    if (Tensor sum = projection.with_residual(residual); sum.defined()) {
      return rest.from_sum(std::move(sum));
    }
    term = projection.alone();
  }
  return residual_first ? rest.from_terms(residual, term) : rest.from_terms(term, residual);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  StepwiseRmsNorm::define_composite(
      library, "(Tensor x, str steps, Tensor? weight, float eps) -> Tensor", stepwise_rms_norm);
  ResidualNorm::define_composite(
      library,
      "(Tensor x, Tensor residual, str norm, int[]? shape, Tensor? weight, Tensor? bias, "
      "float? eps, *, Tensor? linear_weight=None, Tensor? linear_bias=None, "
      "int[]? product_shape=None, bool residual_first=False, ScalarType? sum_dtype=None, "
      "bool contiguous=False, int[]? sum_shape=None, bool keep_sum=True) -> (Tensor, Tensor)",
      residual_norm);
}

}  // namespace hotops::registration::composite
