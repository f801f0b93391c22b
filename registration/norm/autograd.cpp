// A norm saves what it normalized and its weight. The backward pass computes the statistics again.
#include "registration/common/autograd.h"

#include <algorithm>
#include <bit>

#include "ops/common/decompose.h"
#include "registration/norm/operators.h"

namespace hotops::registration::norm {
namespace {

/// The inputs of every norm. Any but the first may be undefined.
enum Input : uint8_t { kX, kWeight, kBias, kResidual };
using Inputs = std::array<Tensor, 4>;

enum Output : uint8_t { kNorm, kSum };

Inputs inputs_of(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias = {},
                 const Tensor& residual = {}) {
  return {x, weight.value_or(Tensor()), bias.value_or(Tensor()), residual};
}

OptionalTensor if_defined(const Tensor& x) {
  return x.defined() ? OptionalTensor(x) : std::nullopt;
}

class NormFormulas final : public Formulas {
 public:
  NormFormulas(const Inputs& inputs, Shape shape, OptionalEps eps, bool is_centered)
      : dims_(std::ssize(shape)),
        eps_(eps.value_or(ops::norm::default_eps(inputs[kX].scalar_type()))),
        is_centered_(is_centered),
        adds_(inputs[kResidual].defined()) {}

  std::string name() const override {
    return c10::str(adds_ ? "Add" : "", is_centered_ ? "Layer" : "Rms", "NormBackward");
  }

  std::string options() const override {
    return c10::str(dims_, ' ', std::bit_cast<uint64_t>(eps_));
  }

  bool depends(size_t output, size_t input) const override {
    return output == kNorm || input == kX || input == kResidual;
  }

  bool reads_input(size_t input, Wanted wanted) const override {
    return input == kX ? !adds_ : input == kWeight && wants_x(wanted);
  }

  bool reads_output(size_t output, Wanted /*wanted*/) const override { return output == kSum; }

  Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const override {
    const Tensor sum_grad = adds_ ? grads[kSum] : Tensor();
    if (!grads[kNorm].defined()) return {sum_grad, Tensor(), Tensor(), sum_grad};
    const auto [of_x, of_weight, of_bias] = NormBackward::call(
        grads[kNorm], if_defined(sum_grad), operand(saved), if_defined(saved.inputs[kWeight]),
        dims_, eps_, is_centered_, {wants_x(wanted), wanted[kWeight], wanted[kBias]});
    return {of_x, of_weight, of_bias, of_x};
  }

  Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const override {
    if (input == kBias) return {tangent.clone()};
    const Tensor &x = operand(saved), &weight = saved.inputs[kWeight];
    const ops::norm::stock::Normalized normalized(x, dims_, eps_, is_centered_);
    if (input == kWeight) return {normalized.value().mul(tangent)};
    const Tensor change = normalized.derivative(tangent.expand_as(x));
    return {weight.defined() ? change.mul(weight) : change, adds_ ? tangent.clone() : Tensor()};
  }

 private:
  static bool wants_x(Wanted wanted) { return wanted[kX] || wanted[kResidual]; }

  /// What was normalized.
  const Tensor& operand(const Saved& saved) const {
    return adds_ ? saved.outputs[kSum] : saved.inputs[kX];
  }

  int64_t dims_;
  double eps_;
  bool is_centered_;
  bool adds_;
};

bool wants_derivative(const Inputs& inputs) {
  return any_wants_derivative(inputs[kX], inputs[kWeight], inputs[kBias], inputs[kResidual]);
}

/// Stock's own backward pass is faster than our steps for float64, and for a mix of dtypes.
bool fuses(const Inputs& inputs) {
  if (inputs[kX].scalar_type() == at::kDouble && !ops::always_decomposes()) return false;
  return suit_formulas(inputs) && std::ranges::all_of(inputs, [&](const Tensor& input) {
           return !input.defined() || input.dtype() == inputs[kX].dtype();
         });
}

Tensor layer_norm_autograd(c10::DispatchKeySet keys, const Tensor& x, Shape shape,
                           const OptionalTensor& weight, const OptionalTensor& bias, double eps) {
  const auto compute = [&] { return LayerNorm::below_autograd(keys, x, shape, weight, bias, eps); };
  const Inputs inputs = inputs_of(x, weight, bias);
  if (!wants_derivative(inputs)) return compute();
  if (!fuses(inputs)) return LayerNorm::stock(x, shape, weight, bias, eps);
  return differentiate(std::make_shared<NormFormulas>(inputs, shape, eps, true), inputs, compute);
}

Tensor rms_norm_autograd(c10::DispatchKeySet keys, const Tensor& x, Shape shape,
                         const OptionalTensor& weight, OptionalEps eps) {
  const auto compute = [&] { return RmsNorm::below_autograd(keys, x, shape, weight, eps); };
  Inputs inputs = inputs_of(x, weight);
  if (!wants_derivative(inputs)) return compute();
  if (!fuses(inputs)) return RmsNorm::stock(x, shape, weight, eps);
  // On the CPU stock does not save x itself in these cases, so a model may go on to overwrite it.
  if (x.is_cpu() && (x.element_size() == 2 || !x.requires_grad())) inputs[kX] = x.clone();
  return differentiate(std::make_shared<NormFormulas>(inputs, shape, eps, false), inputs, compute);
}

NormAndSum add_layer_norm_autograd(c10::DispatchKeySet keys, const Tensor& x,
                                   const Tensor& residual, Shape shape,
                                   const OptionalTensor& weight, const OptionalTensor& bias,
                                   double eps) {
  const auto compute = [&] {
    return AddLayerNorm::below_autograd(keys, x, residual, shape, weight, bias, eps);
  };
  const Inputs inputs = inputs_of(x, weight, bias, residual);
  if (!wants_derivative(inputs)) return compute();
  if (!fuses(inputs)) return add_then<LayerNorm>(x, residual, shape, weight, bias, eps);
  return differentiate(std::make_shared<NormFormulas>(inputs, shape, eps, true), inputs, compute);
}

NormAndSum add_rms_norm_autograd(c10::DispatchKeySet keys, const Tensor& x, const Tensor& residual,
                                 Shape shape, const OptionalTensor& weight, OptionalEps eps) {
  const auto compute = [&] {
    return AddRmsNorm::below_autograd(keys, x, residual, shape, weight, eps);
  };
  const Inputs inputs = inputs_of(x, weight, std::nullopt, residual);
  if (!wants_derivative(inputs)) return compute();
  if (!fuses(inputs)) return add_then<RmsNorm>(x, residual, shape, weight, eps);
  return differentiate(std::make_shared<NormFormulas>(inputs, shape, eps, false), inputs, compute);
}

/// Fused for a first derivative, and in steps when a higher one may follow.
Gradients backward_autograd(c10::DispatchKeySet keys, const Tensor& grad,
                            const OptionalTensor& sum_grad, const Tensor& x,
                            const OptionalTensor& weight, int64_t dims, double eps,
                            bool is_centered, ops::norm::Wanted wanted) {
  if (any_wants_derivative(grad, sum_grad.value_or(Tensor()), x, weight.value_or(Tensor())))
    return NormBackward::stock(grad, sum_grad, x, weight, dims, eps, is_centered, wanted);
  return NormBackward::below_autograd(keys, grad, sum_grad, x, weight, dims, eps, is_centered,
                                      wanted);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  LayerNorm::add(library, DispatchKey::Autograd, layer_norm_autograd);
  RmsNorm::add(library, DispatchKey::Autograd, rms_norm_autograd);
  AddLayerNorm::add(library, DispatchKey::Autograd, add_layer_norm_autograd);
  AddRmsNorm::add(library, DispatchKey::Autograd, add_rms_norm_autograd);
  NormBackward::add(library, DispatchKey::Autograd, backward_autograd);
}

}  // namespace hotops::registration::norm
