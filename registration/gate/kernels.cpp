// The gates' schemas, their CPU, CUDA and Meta kernels, and their C++ functions. Autocast leaves
// their stock expressions alone, so it needs no kernel here.
#include <hotops/ops.h>

#include "ops/gate/gate.h"
#include "registration/gate/operators.h"

namespace hotops::registration::gate {

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Swish::define(library, "(Tensor x, float beta=1.0) -> Tensor", ops::gate::swish, Swish::stock);
  SwishBackward::define(library, "(Tensor grad, Tensor x, float beta) -> Tensor",
                        ops::gate::swish_backward, SwishBackward::stock);
  Swiglu::define(library, "(Tensor gate, Tensor up) -> Tensor", ops::gate::swiglu, Swiglu::stock);
  SwigluBackward::define(library, "(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)",
                         ops::gate::swiglu_backward, SwigluBackward::stock);
}

}  // namespace hotops::registration::gate

at::Tensor hotops::swish(const at::Tensor& x, double beta) {
  return registration::gate::Swish::call(x, beta);
}

at::Tensor hotops::swiglu(const at::Tensor& gate, const at::Tensor& up) {
  return registration::gate::Swiglu::call(gate, up);
}
