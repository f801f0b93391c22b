#include "ops/rotary/stock.h"

#include <ATen/ops/cat.h>

namespace hotops::ops::rotary::stock {
namespace {

/// Undoes the default turn.
at::Tensor turn_back(const at::Tensor& x) {
  const c10::SymInt split = x.sym_size(-1) - x.sym_size(-1) / 2;
  return at::cat({x.slice_symint(-1, split), x.slice_symint(-1, 0, split).neg()}, -1);
}

}  // namespace

at::Tensor turn(const at::Tensor& x, const Cut& cut) {
  const c10::SymInt split = cut.split ? c10::SymInt(*cut.split) : x.sym_size(cut.dim) / 2;
  return at::cat({x.slice_symint(cut.dim, split).neg(), x.slice_symint(cut.dim, 0, split)},
                 cut.cat_dim);
}

at::Tensor sliced_rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin,
                         const Cut& cut) {
  return x.mul(cos).add(turn(x, cut).mul(sin));
}

at::Tensor rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  return sliced_rotary(x, cos, sin, {});
}

at::Tensor rotary_backward(const at::Tensor& grad, const at::Tensor& cos, const at::Tensor& sin) {
  return grad.mul(cos).add(turn_back(grad.mul(sin)));
}

}  // namespace hotops::ops::rotary::stock
