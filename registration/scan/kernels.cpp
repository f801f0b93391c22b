// The scans' schemas, their CPU, CUDA, Meta and Autocast kernels, and their C++ functions.
#include <ATen/ops/result_type.h>
#include <hotops/ops.h>

#include "ops/scan/scan.h"
#include "registration/scan/operators.h"

namespace hotops::registration::scan {
namespace {

// Direction and `exclusive` change no shape, and their slices would constrain symbolic lengths.
Tensor cumsum_meta(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
  return ops::scan::stock::cumsum(x, dim, {.dtype = options.dtype});
}

template <auto kStock>
Tensor masked_meta(const Tensor& x, const Tensor& mask, int64_t dim,
                   const ops::scan::ScanOptions& options) {
  return kStock(x, mask, dim, {.dtype = options.dtype, .drop_masked = options.drop_masked});
}

Tensor cumsum_autocast(const Tensor& x, int64_t dim, const ops::scan::ScanOptions& options) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  return Cumsum::with(x, dim, autocast_options(x.scalar_type(), options));
}

Tensor masked_cumsum_autocast(const Tensor& x, const Tensor& mask, int64_t dim,
                              const ops::scan::ScanOptions& options) {
  const c10::impl::ExcludeDispatchKeyGuard guard(DispatchKey::AutocastCUDA);
  const auto summed = options.drop_masked ? x.scalar_type() : at::result_type(x, mask);
  return MaskedCumsum::with(x, mask, dim, autocast_options(summed, options));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(hotops, library) {
  constexpr auto kMaskedSignature =
      "(Tensor x, Tensor mask, int dim, *, ScalarType? dtype=None, bool reverse=False, "
      "bool exclusive=False, bool drop_masked=False) -> Tensor";
  Cumsum::define(library,
                 "(Tensor x, int dim, *, ScalarType? dtype=None, bool reverse=False, "
                 "bool exclusive=False) -> Tensor",
                 plain_kernel<ops::scan::cumsum>, plain_kernel<cumsum_meta>);
  MaskedCumsum::define(library, kMaskedSignature, masked_kernel<ops::scan::masked_cumsum>,
                       masked_kernel<masked_meta<ops::scan::stock::masked_cumsum>>);
  CumsumThenMask::define(library, kMaskedSignature, masked_kernel<ops::scan::cumsum_then_mask>,
                         masked_kernel<masked_meta<ops::scan::stock::cumsum_then_mask>>);

  Cumsum::add(library, DispatchKey::AutocastCUDA, plain_kernel<cumsum_autocast>);
  MaskedCumsum::add(library, DispatchKey::AutocastCUDA, masked_kernel<masked_cumsum_autocast>);
}

}  // namespace hotops::registration::scan

at::Tensor hotops::cumsum(const at::Tensor& x, int64_t dim, const CumsumOptions& options) {
  return registration::scan::Cumsum::call(x, dim, options.dtype, options.reverse,
                                          options.exclusive);
}

at::Tensor hotops::masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                                 const MaskedCumsumOptions& options) {
  return registration::scan::MaskedCumsum::call(x, mask, dim, options.dtype, options.reverse,
                                                options.exclusive, options.drop_masked);
}
