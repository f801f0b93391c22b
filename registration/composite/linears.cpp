// Linear layers with a residual, a swiglu or one another: fused where a product's kernel takes
// them so, and else as our separate operators.
#include "registration/composite/linears.h"

#include <ATen/InferSize.h>
#include <ATen/autocast_mode.h>

#include <algorithm>
#include <array>

#include "ops/matmul/fused.h"
#include "registration/common/autograd.h"
#include "registration/matmul/operators.h"

namespace hotops::registration::composite {
namespace {

using ops::matmul::Layer;

Layer layer_of(In weight, const OptionalTensor& bias) { return {weight, bias.value_or(Tensor())}; }

Tensor project(In x, const Layer& layer) {
  const OptionalTensor bias = layer.bias.defined() ? OptionalTensor(layer.bias) : std::nullopt;
  return matmul::Linear::call(x, layer.weight, bias, "none");
}

bool may_fuse(In x, c10::ArrayRef<Layer> layers) {
  return std::ranges::all_of(layers, [&](const Layer& layer) {
    return may_bypass_dispatcher({x, layer.weight, layer.bias});
  });
}

/// A view of `x` whose product has `shape` already. Undefined if there is none.
Tensor rows_for(In x, In weight, IntArrayRef shape) {
  if (x.dim() == 0 || x.numel() == 0 || weight.dim() != 2 || !x.is_contiguous()) return {};
  c10::DimVector sizes = at::infer_size_dv(shape, x.numel() / x.size(-1) * weight.size(0));
  if (sizes.empty() || sizes.back() != weight.size(0) || sizes.back() == 0) return {};
  sizes.back() = x.size(-1);
  return x.view(sizes);
}

Tensor linear_add(In x, In weight, const OptionalTensor& bias, In residual,
                  at::OptionalIntArrayRef product_shape, bool residual_first) {
  const Projection projection{x, weight, bias, product_shape};
  if (Tensor sum = projection.with_residual(residual); sum.defined()) return sum;
  return residual_first ? residual.add(projection.alone()) : projection.alone().add(residual);
}

Tensor gated_linear(In x, In gate_weight, const OptionalTensor& gate_bias, In up_weight,
                    const OptionalTensor& up_bias) {
  const std::array layers = {layer_of(gate_weight, gate_bias), layer_of(up_weight, up_bias)};
  if (may_fuse(x, layers)) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    if (auto result = ops::matmul::gated_linear(x, layers[0], layers[1])) return *result;
  }
  const Tensor gate = project(x, layers[0]);
  return gate::Swiglu::call(gate, project(x, layers[1]));
}

std::tuple<Tensor, Tensor, Tensor> linears(In x, In weight_1, const OptionalTensor& bias_1,
                                           In weight_2, const OptionalTensor& bias_2,
                                           const OptionalTensor& weight_3,
                                           const OptionalTensor& bias_3) {
  const std::array layers = {layer_of(weight_1, bias_1), layer_of(weight_2, bias_2),
                             layer_of(weight_3.value_or(Tensor()), bias_3)};
  const bool has_third = layers[2].weight.defined();
  TORCH_CHECK_VALUE(has_third || !layers[2].bias.defined(),
                    "hotops::linears: bias_3 needs a weight_3");
  const c10::ArrayRef<Layer> given(layers.data(), has_third ? 3 : 2);
  if (may_fuse(x, given)) {
    const at::AutoDispatchBelowADInplaceOrView guard;
    if (const auto results = ops::matmul::linears(x, given)) {
      return {(*results)[0], (*results)[1], has_third ? (*results)[2] : Tensor()};
    }
  }
  return {project(x, layers[0]), project(x, layers[1]),
          has_third ? project(x, layers[2]) : Tensor()};
}

}  // namespace

bool may_bypass_dispatcher(at::TensorList operands) {
  const auto is_inert = [](In x) {
    return !x.defined() || (ops::composite::is_ordinary(x) && !any_wants_derivative(x));
  };
  return std::ranges::all_of(operands, is_inert) &&
         !at::autocast::is_autocast_enabled(operands.front().device().type());
}

Tensor Projection::alone() const {
  const Tensor product = matmul::Linear::call(x, weight, bias, "none");
  return shape ? product.reshape(*shape) : product;
}

Tensor Projection::with_residual(In residual) const {
  const Layer layer = layer_of(weight, bias);
  // With a contiguous residual, stock's sum is contiguous too, whichever term comes first.
  if (!may_fuse(x, layer) || !may_bypass_dispatcher(residual) || !residual.is_contiguous())
    return {};
  // A bias with rows of its own belongs to the product's first shape.
  if (shape && layer.bias.defined() && layer.bias.dim() > 1) return {};
  const at::AutoDispatchBelowADInplaceOrView guard;
  const Tensor rows = shape ? rows_for(x, weight, *shape) : x;
  return rows.defined() ? ops::matmul::linear_add(rows, layer, residual).value_or(Tensor()) : rows;
}

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  LinearAdd::define_composite(library,
                              "(Tensor x, Tensor weight, Tensor? bias, Tensor residual, *, "
                              "int[]? product_shape=None, bool residual_first=False) -> Tensor",
                              linear_add);
  GatedLinear::define_composite(library,
                                "(Tensor x, Tensor gate_weight, Tensor? gate_bias, "
                                "Tensor up_weight, Tensor? up_bias) -> Tensor",
                                gated_linear);
  Linears::define_composite(
      library,
      "(Tensor x, Tensor weight_1, Tensor? bias_1, Tensor weight_2, Tensor? bias_2, "
      "Tensor? weight_3=None, Tensor? bias_3=None) -> (Tensor, Tensor, Tensor)",
      linears);
}

}  // namespace hotops::registration::composite
