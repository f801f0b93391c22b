// The gates' schemas, their CPU, CUDA and Meta kernels, and their C++ functions. Autocast leaves
// their stock expressions alone, so it needs no kernel here.
#include <hotops/ops.h>

#include <algorithm>

#include "ops/gate/gate.h"
#include "registration/gate/operators.h"

namespace hotops::registration {
namespace {

/// For an expanded input, the fused backward passes would choose other strides than the stock
/// expression does as the Meta kernel, and compiled code relies on those.
bool has_zero_stride(const Tensor& x) { return std::ranges::count(x.strides(), 0) > 0; }

Tensor swish_backward(const Tensor& grad, const Tensor& x, double beta) {
  return (has_zero_stride(x) ? SwishBackward::stock : ops::swish_backward)(grad, x, beta);
}

TensorPair swiglu_backward(const Tensor& grad, const Tensor& gate, const Tensor& up) {
  return (has_zero_stride(gate) ? SwigluBackward::stock : ops::swiglu_backward)(grad, gate, up);
}

}  // namespace

void add_gate_kernels(torch::Library& library) {
  Swish::define(library, "(Tensor x, float beta=1.0) -> Tensor", ops::swish, Swish::stock);
  SwishBackward::define(library, "(Tensor grad, Tensor x, float beta) -> Tensor", swish_backward,
                        SwishBackward::stock);
  Swiglu::define(library, "(Tensor gate, Tensor up) -> Tensor", ops::swiglu, Swiglu::stock);
  SwigluBackward::define(library, "(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)",
                         swiglu_backward, SwigluBackward::stock);
}

}  // namespace hotops::registration

at::Tensor hotops::swish(const at::Tensor& x, double beta) {
  return registration::Swish::call(x, beta);
}

at::Tensor hotops::swiglu(const at::Tensor& gate, const at::Tensor& up) {
  return registration::Swiglu::call(gate, up);
}
