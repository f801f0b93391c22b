#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/gate/operators.h"

namespace hotops::registration::gate {
namespace {

/// Maps an element-wise operator whose arguments are `inputs` and then `options`.
template <class Op, class... Options>
auto elementwise(Options... options) {
  return [=](const auto&... inputs) {
    if (any_scalar(inputs...)) return Op::stock(inputs..., options...);
    Batch batch(std::max({inputs.dim()...}));
    return batch.wrap(Op::call(batch.unwrap(inputs)..., options...));
  };
}

Tensor swish_vmap(const Tensor& x, double beta) { return elementwise<Swish>(beta)(x); }

Tensor swish_backward_vmap(const Tensor& grad, const Tensor& x, double beta) {
  return elementwise<SwishBackward>(beta)(grad, x);
}

Tensor swiglu_vmap(const Tensor& gate, const Tensor& up) { return elementwise<Swiglu>()(gate, up); }

TensorPair swiglu_backward_vmap(const Tensor& grad, const Tensor& gate, const Tensor& up) {
  return elementwise<SwigluBackward>()(grad, gate, up);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Swish::add(library, DispatchKey::FuncTorchBatched, swish_vmap);
  SwishBackward::add(library, DispatchKey::FuncTorchBatched, swish_backward_vmap);
  Swiglu::add(library, DispatchKey::FuncTorchBatched, swiglu_vmap);
  SwigluBackward::add(library, DispatchKey::FuncTorchBatched, swiglu_backward_vmap);
}

}  // namespace hotops::registration::gate
