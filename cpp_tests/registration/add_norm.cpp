// An operator that needs all that registration/common offers: four inputs, one of them optional,
// and three outputs, of which two are saved and one is not differentiable. The Python tests load
// it.
//
//   sum = x + residual;  scale = rsqrt(mean(sum^2, -1) + 1);  y = sum * scale * weight + bias
#include <algorithm>
#include <optional>
#include <tuple>

#include "registration/common/autograd.h"
#include "registration/common/operator.h"
#include "registration/common/vmap.h"

namespace hotops::registration::add_norm {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Results = std::tuple<Tensor, Tensor, Tensor>;  // y, sum and scale

Tensor row_mean(const Tensor& x) { return x.mean(-1, /*keepdim=*/true); }

Tensor scale_of(const Tensor& sum) { return row_mean(sum.mul(sum)).add(1).rsqrt(); }

/// The Jacobian of `sum * scale`, which is symmetric, times `change`.
Tensor through_norm(const Tensor& change, const Tensor& sum, const Tensor& scale) {
  const Tensor unit = sum.mul(scale);
  return change.sub(unit.mul(row_mean(change.mul(unit)))).mul(scale);
}

struct AddNorm : Operator<AddNorm, Results(const Tensor&, const Tensor&, const Tensor&,
                                           const OptionalTensor&)> {
  static constexpr auto kName = "hotops_test::add_norm";

  static Results stock(const Tensor& x, const Tensor& residual, const Tensor& weight,
                       const OptionalTensor& bias) {
    const Tensor sum = x.add(residual), scale = scale_of(sum), y = sum.mul(scale).mul(weight);
    return {bias ? y.add(*bias) : y, sum, scale.requires_grad() ? scale.detach() : scale};
  }
};

/// The gradients for the sum and, before it is summed over rows, for the weight.
struct AddNormBackward
    : Operator<AddNormBackward, std::tuple<Tensor, Tensor>(const Tensor&, const Tensor&,
                                                           const Tensor&, const Tensor&)> {
  static constexpr auto kName = "hotops_test::_add_norm_backward";

  static std::tuple<Tensor, Tensor> stock(const Tensor& grad, const Tensor& sum,
                                          const Tensor& scale, const Tensor& weight) {
    return {through_norm(grad.mul(weight), sum, scale), grad.mul(sum).mul(scale)};
  }

  /// The same where it may be differentiated in turn, which would take `scale` for a constant.
  static std::tuple<Tensor, Tensor> in_steps(const Tensor& grad, const Tensor& sum,
                                             const Tensor& /*scale*/, const Tensor& weight) {
    return stock(grad, sum, scale_of(sum), weight);
  }
};

struct AddNormFormulas final : Formulas {
  std::string name() const override { return "AddNormBackward"; }

  bool depends(size_t output, size_t input) const override {
    return output == 0 || (output == 1 && input < 2);
  }

  bool reads_input(size_t input, Wanted wanted) const override {
    return input == 2 && needs_norm(wanted);
  }

  bool reads_output(size_t output, Wanted wanted) const override {
    return output != 0 && needs_norm(wanted);
  }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    Tensor dsum = grads[1], dweight;
    if (grads[0].defined() && needs_norm(wanted)) {
      std::tie(dsum, dweight) =
          AddNormBackward::call(grads[0], saved.outputs[1], saved.outputs[2], saved.inputs[2]);
      if (grads[1].defined()) dsum = dsum.add(grads[1]);
    }
    return {dsum, dsum, dweight, grads[0]};
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    if (input == 3) return {tangent.clone(), Tensor(), Tensor()};
    const Tensor &sum = saved.outputs[1], scale = scale_of(sum);
    if (input == 2) return {sum.mul(scale).mul(tangent), Tensor(), Tensor()};
    return {through_norm(tangent, sum, scale).mul(saved.inputs[2]), tangent.clone(), Tensor()};
  }

  static bool needs_norm(Wanted wanted) { return wanted[0] || wanted[1] || wanted[2]; }
};

Results forward_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& residual,
                         const Tensor& weight, const OptionalTensor& bias) {
  const auto compute = [&] { return AddNorm::below_autograd(keys, x, residual, weight, bias); };
  const Tensor row = bias.value_or(Tensor());
  if (!any_wants_derivative(x, residual, weight, row)) return compute();
  if (!suit_formulas({x, residual, weight, row})) return AddNorm::stock(x, residual, weight, bias);
  return differentiate(std::make_shared<AddNormFormulas>(), {x, residual, weight, row}, compute);
}

std::tuple<Tensor, Tensor> backward_autograd(c10::DispatchKeySet keys, const Tensor& grad,
                                             const Tensor& sum, const Tensor& scale,
                                             const Tensor& weight) {
  return any_wants_derivative(grad, sum, weight)
             ? AddNormBackward::in_steps(grad, sum, scale, weight)
             : AddNormBackward::below_autograd(keys, grad, sum, scale, weight);
}

Results forward_vmap(const Tensor& x, const Tensor& residual, const Tensor& weight,
                     const OptionalTensor& bias) {
  // The sum would lack the batch dim.
  if (!is_mapped(x) && !is_mapped(residual)) return AddNorm::stock(x, residual, weight, bias);
  Batch batch(std::max(x.dim(), residual.dim()));
  return batch.wrap(AddNorm::call(batch.unwrap(x), batch.unwrap(residual), batch.unwrap(weight),
                                  batch.unwrap(bias)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops_test, library) {
  AddNorm::define(
      library,
      "(Tensor x, Tensor residual, Tensor weight, Tensor? bias=None) -> (Tensor, Tensor, Tensor)",
      AddNorm::stock, AddNorm::stock);
  AddNormBackward::define(
      library, "(Tensor grad, Tensor sum, Tensor scale, Tensor weight) -> (Tensor, Tensor)",
      AddNormBackward::stock, AddNormBackward::stock);
  AddNorm::add(library, DispatchKey::Autograd, forward_autograd);
  AddNormBackward::add(library, DispatchKey::Autograd, backward_autograd);
  AddNorm::add(library, DispatchKey::FuncTorchBatched, forward_vmap);
  AddNormBackward::add(library, DispatchKey::FuncTorchBatched, AddNormBackward::in_steps);
}

}  // namespace hotops::registration::add_norm
