// Reverse and forward mode for every operator, which supplies only its formulas. It is built on
// torch::autograd::Node because torch::autograd::Function refuses forward mode and torch.func.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>

#include <bitset>
#include <memory>
#include <string>
#include <vector>

namespace hotops::registration {

using at::Tensor;
using Tensors = std::vector<Tensor>;

/// Which of an operator's tensor inputs want a gradient.
using Wanted = std::bitset<3>;

/// The derivatives of one call, for real, strided tensors. Results may keep a broadcast shape and
/// a promoted dtype. They are differentiated in turn, so they must go through the dispatcher.
class Formulas {
 public:
  virtual ~Formulas() = default;

  /// The name of the node, such as "SwishBackward".
  virtual std::string name() const = 0;

  /// Every option that `gradients` depends on, as text for compiled autograd's cache.
  virtual std::string options() const { return {}; }

  /// Whether `gradients` reads `input`. Others are not saved, and reach it undefined.
  virtual bool reads(size_t /*input*/, Wanted /*wanted*/) const { return true; }

  /// One gradient per input; those not wanted may be undefined.
  virtual Tensors gradients(const Tensor& grad, const Tensors& inputs, Wanted wanted) const = 0;

  /// The part of the result's tangent that is due to the tangent of `input`.
  virtual Tensor tangent(size_t input, const Tensor& tangent, const Tensors& inputs) const = 0;
};

/// Returns the result of `compute`, linked to `inputs` in both modes. An absent optional input is
/// an undefined tensor.
Tensor differentiate(const std::shared_ptr<const Formulas>& formulas, const Tensors& inputs,
                     c10::function_ref<Tensor()> compute);

inline bool has_tangent(const Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(/*level=*/0).defined();
}

inline bool wants_gradient(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

template <class... Inputs>
bool any_wants_derivative(const Inputs&... inputs) {
  return ((wants_gradient(inputs) || has_tangent(inputs)) || ...);
}

/// Whether `Formulas` hold for these inputs. If not, PyTorch differentiates the stock expression.
template <class... Inputs>
bool all_real_and_strided(const Inputs&... inputs) {
  return ((!inputs.defined() || (!inputs.is_complex() && inputs.layout() == at::kStrided)) && ...);
}

}  // namespace hotops::registration
