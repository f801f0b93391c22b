#include "ops/gate/gate.h"

#include "ops/gate/stock.h"

namespace hotops::ops {

at::Tensor swish(const at::Tensor& x, double beta) { return stock::swish(x, beta); }

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta) {
  return stock::swish_backward(grad, x, beta);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) { return stock::swiglu(gate, up); }

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up) {
  return stock::swiglu_backward(grad, gate, up);
}

}  // namespace hotops::ops
