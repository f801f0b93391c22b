#include "ops/gate/stock.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/silu.h>

namespace hotops::ops::gate::stock {
namespace {

/// The derivative of swish, for real x. beta comes in last, since beta * x may overflow.
at::Tensor slope(const at::Tensor& x, double beta) {
  const at::Tensor s = x.mul(beta).sigmoid();
  return s.add(x.mul(s).mul(at::rsub(s, 1)).mul(beta));
}

}  // namespace

at::Tensor swish(const at::Tensor& x, double beta) {
  if (beta != 1.0) return x.mul(x.mul(beta).sigmoid());
  // We also stand in for `silu`, which takes nested tensors that `sigmoid` refuses.
  return x.is_nested() ? at::silu(x) : x.mul(x.sigmoid());
}

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x, double beta) {
  return slope(x, beta).mul(grad);
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) { return swish(gate, 1.0).mul(up); }

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& grad, const at::Tensor& gate,
                                                   const at::Tensor& up) {
  const at::Tensor dgate = slope(gate, 1.0).mul(up).mul(grad);
  return {dgate, at::empty_like(dgate).copy_(swish(gate, 1.0).mul(grad))};
}

}  // namespace hotops::ops::gate::stock
