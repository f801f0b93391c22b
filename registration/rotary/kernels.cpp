// The rotary embedding's schemas, its CPU, CUDA, Meta and Autocast kernels, its composite, and its
// C++ function.
#include <ATen/autocast_mode.h>
#include <hotops/ops.h>

#include "ops/common/route.h"
#include "ops/rotary/rotary.h"
#include "ops/rotary/route.h"
#include "registration/rotary/operators.h"

namespace hotops::registration::rotary {
namespace {

/// Autocast casts nothing in the stock expression, but on the CPU its `cat` refuses the 16-bit
/// dtype that autocast is not set to.
Tensor rotary_autocast(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  if (at::isReducedFloatingType(x.scalar_type()) &&
      x.scalar_type() != at::autocast::get_autocast_dtype(at::kCPU)) {
    return Rotary::stock(x, cos, sin);
  }
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCPU);
  return Rotary::call(x, cos, sin);
}

bool halves_rows(const Tensor& x, const ops::rotary::stock::Cut& cut) {
  const auto is_last = [&](int64_t dim) { return dim == -1 || dim == x.dim() - 1; };
  if (x.dim() == 0 || !is_last(cut.dim) || !is_last(cut.cat_dim)) return false;
  if (!cut.split) return true;
  const c10::SymInt width = x.sym_size(-1);
  const c10::SymInt index = *cut.split < 0 ? width + *cut.split : c10::SymInt(*cut.split);
  return TORCH_GUARD_OR_FALSE(index.sym_eq(width / 2));
}

Tensor sliced_rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, int64_t dim,
                     std::optional<int64_t> split, int64_t cat_dim) {
  const ops::rotary::stock::Cut cut{.dim = dim, .split = split, .cat_dim = cat_dim};
  if (halves_rows(x, cut)) return Rotary::call(x, cos, sin);
  HOTOPS_STOCK_ROUTE(ops::rotary::routes::kStock, ops::reasons::kInput);
  return ops::rotary::stock::sliced_rotary(x, cos, sin, cut);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  Rotary::define(library, "(Tensor x, Tensor cos, Tensor sin) -> Tensor", ops::rotary::rotary,
                 Rotary::stock);
  RotaryBackward::define(library, "(Tensor grad, Tensor cos, Tensor sin) -> Tensor",
                         ops::rotary::rotary_backward, RotaryBackward::stock);
  SlicedRotary::define_composite(
      library,
      "(Tensor x, Tensor cos, Tensor sin, int dim=-1, int? split=None, int cat_dim=-1) -> Tensor",
      sliced_rotary);

  Rotary::add(library, DispatchKey::AutocastCPU, rotary_autocast);
}

}  // namespace hotops::registration::rotary

at::Tensor hotops::rotary(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  return registration::rotary::Rotary::call(x, cos, sin);
}
