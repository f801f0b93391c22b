#include "registration/common/vmap.h"

#include <algorithm>

#include "registration/rotary/operators.h"

namespace hotops::registration::rotary {
namespace {

template <class Op>
Tensor mapped(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  if (any_scalar(x, cos, sin)) return Op::stock(x, cos, sin);
  Batch batch(std::max({x.dim(), cos.dim(), sin.dim()}));
  return batch.wrap(Op::call(batch.unwrap(x), batch.unwrap(cos), batch.unwrap(sin)));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Rotary::add(library, DispatchKey::FuncTorchBatched, mapped<Rotary>);
  RotaryBackward::add(library, DispatchKey::FuncTorchBatched, mapped<RotaryBackward>);
}

}  // namespace hotops::registration::rotary
