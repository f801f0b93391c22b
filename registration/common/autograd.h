// Reverse and forward mode for every operator, which supplies only its formulas. It is built on
// torch::autograd::Node because torch::autograd::Function refuses forward mode and torch.func.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

namespace hotops::registration {

using at::Tensor;
using at::TensorList;
using Tensors = std::vector<Tensor>;

/// For each of an operator's tensor inputs, whether it wants a gradient.
using Wanted = c10::ArrayRef<bool>;

/// The tensors of one call. One that is absent, or was not saved, is undefined.
struct Saved {
  TensorList inputs;
  TensorList outputs;
};

/// The derivatives of one call. Results may keep a broadcast shape and a promoted dtype. They are
/// differentiated in turn, so they must go through the dispatcher.
class Formulas {
 public:
  virtual ~Formulas() = default;

  /// The name of the node, such as "SwishBackward".
  virtual std::string name() const = 0;

  /// Every option that `gradients` depends on, as text for compiled autograd's cache.
  virtual std::string options() const { return {}; }

  /// Whether `output` has a derivative by `input`. An output that only speeds up the backward pass,
  /// such as a norm's statistics, has none: a higher derivative must compute it again.
  virtual bool depends(size_t /*output*/, size_t /*input*/) const { return true; }

  /// Whether `gradients` reads this tensor, which is saved only if so.
  virtual bool reads_input(size_t /*input*/, Wanted /*wanted*/) const { return true; }
  virtual bool reads_output(size_t /*output*/, Wanted /*wanted*/) const { return false; }

  /// One gradient per input; those not wanted may be undefined. `grads` has one per output, which
  /// is undefined if the loss does not use that output. At least one gradient is wanted.
  virtual Tensors gradients(TensorList grads, const Saved& saved, Wanted wanted) const = 0;

  /// For each output that depends on `input`, the part of its tangent that is due to the tangent of
  /// that input, as a new tensor. `saved` has all inputs, and the outputs that depend on any.
  virtual Tensors tangents(size_t input, const Tensor& tangent, const Saved& saved) const = 0;
};

namespace detail {

using FewTensors = c10::SmallVector<Tensor, 8>;

void differentiate(const std::shared_ptr<const Formulas>& formulas, TensorList inputs,
                   c10::function_ref<FewTensors()> compute);

}  // namespace detail

/// Returns what `compute` does, a tensor or a tuple of them, linked to `inputs` in both modes. An
/// absent optional input is an undefined tensor.
template <class Compute>
auto differentiate(const std::shared_ptr<const Formulas>& formulas, TensorList inputs,
                   const Compute& compute) {
  std::invoke_result_t<Compute> result;
  detail::differentiate(formulas, inputs, [&] {
    result = compute();
    return std::apply([](const auto&... outputs) { return detail::FewTensors{outputs...}; },
                      std::tuple(result));
  });
  return result;
}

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

/// Whether `Formulas` are meant for these inputs: real, strided, and on a kind of device that we
/// have kernels for. If not, PyTorch differentiates the stock expression.
bool suit_formulas(TensorList inputs);

}  // namespace hotops::registration
