#include "ops/gate/stock.h"

#include <ATen/ops/rsub.h>

namespace hotops::ops::stock {

at::Tensor swish(const at::Tensor& x, double beta) {
  return x.mul((beta == 1.0 ? x : x.mul(beta)).sigmoid());
}

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta) {
  const at::Tensor z = x.mul(beta);
  const at::Tensor s = z.sigmoid();
  return s.mul(z.mul(at::rsub(s, 1)).add(1)).conj().mul(grad);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) { return swish(gate, 1.0).mul(up); }

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up) {
  const at::Tensor dgate = swish_backward(up.conj().mul(grad), gate, 1.0);
  return {dgate, dgate.new_empty_strided_symint(dgate.sym_sizes(), dgate.sym_strides())
                     .copy_(swish(gate, 1.0).conj().mul(grad))};
}

}  // namespace hotops::ops::stock
