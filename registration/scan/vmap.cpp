#include "registration/common/vmap.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>

#include "registration/scan/operators.h"

namespace hotops::registration::scan {
namespace {

Tensor cumsum_vmap(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
  if (any_scalar(x)) return ops::scan::stock::cumsum(x, dim, options);
  Batch batch(x.dim());
  return batch.wrap(Cumsum::with(batch.unwrap(x), from_end(dim, x.dim()), options));
}

template <auto kStock, auto kScan>
Tensor masked_vmap(const Tensor& x, const Tensor& mask, int64_t dim,
                   const ops::scan::ScanOptions& options) {
  if (any_scalar(x, mask)) return kStock(x, mask, dim, options);
  const int64_t rank = std::max(x.dim(), mask.dim());
  Batch batch(rank);
  return batch.wrap(kScan(batch.unwrap(x), batch.unwrap(mask), from_end(dim, rank), options));
}

/// The helper wants x in the result's shape, which x lacks if only the mask is mapped.
Tensor expand_cumsum_then_mask(const Tensor& x, const Tensor& mask, int64_t dim,
                               const ops::scan::ScanOptions& options) {
  const auto shape = at::infer_size_symdimvector(x.sym_sizes(), mask.sym_sizes());
  return CumsumThenMask::with(x.expand_symint(shape), mask, dim, options);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  constexpr auto kKey = DispatchKey::FuncTorchBatched;
  Cumsum::add(library, kKey, plain_kernel<cumsum_vmap>);
  MaskedCumsum::add(
      library, kKey,
      masked_kernel<masked_vmap<ops::scan::stock::masked_cumsum, MaskedCumsum::with>>);
  CumsumThenMask::add(
      library, kKey,
      masked_kernel<masked_vmap<ops::scan::stock::cumsum_then_mask, expand_cumsum_then_mask>>);
}

}  // namespace hotops::registration::scan
