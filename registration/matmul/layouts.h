// Views and copies that bring a batch of matrices into the form that one product needs. They work
// on symbolic sizes, and use only operators that the vmap behind `is_grads_batched` has rules for,
// which rules out `mT` and `flatten`.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/SymBool.h>
#include <c10/util/accumulate.h>

namespace hotops::registration::matmul {

inline at::Tensor transposed(const at::Tensor& x) { return x.transpose(-2, -1); }

/// All dims but the last as one. The count is spelled out, since -1 fails on no columns.
inline at::Tensor as_rows(const at::Tensor& x) {
  if (x.dim() == 2) return x;
  const c10::SymInt rows = c10::multiply_integers(x.sym_sizes().slice(0, x.dim() - 1));
  return x.reshape_symint({rows, x.sym_size(-1)});
}

/// Whether all dims but the last `kept` can be viewed as one.
inline bool merges(const at::Tensor& x, int64_t kept) {
  for (int64_t d = 1; d < x.dim() - kept; ++d) {
    const c10::SymInt dense = x.sym_stride(d) * x.sym_size(d);
    if (TORCH_GUARD_OR_FALSE(x.sym_stride(d - 1).sym_ne(dense))) return false;
  }
  return true;
}

/// x if it `merges`, and else a copy that does.
inline at::Tensor mergeable(const at::Tensor& x, int64_t kept) {
  return merges(x, kept) ? x : x.contiguous();
}

inline bool is_column_major(const at::Tensor& x) {
  return x.dim() == 2 && TORCH_GUARD_OR_FALSE(x.sym_stride(0).sym_eq(1)) &&
         TORCH_GUARD_OR_FALSE(x.sym_stride(1).sym_eq(x.sym_size(0)));
}

}  // namespace hotops::registration::matmul
