#include <torch/library.h>

#include "ops/scan/scan.h"

namespace hotops::scan {
namespace {

at::Tensor cumsum(const at::Tensor& x, int64_t dim, std::optional<c10::ScalarType> dtype,
                  bool reverse, bool exclusive) {
  return ops::cumsum(x, dim, {dtype, reverse, exclusive});
}

at::Tensor masked_cumsum(const at::Tensor& x, const at::Tensor& mask, int64_t dim,
                         std::optional<c10::ScalarType> dtype, bool reverse, bool exclusive,
                         bool drop_masked) {
  return ops::masked_cumsum(x, mask, dim, {dtype, reverse, exclusive, drop_masked});
}

TORCH_LIBRARY_FRAGMENT(hotops, m) {
  m.def(
      "cumsum(Tensor x, int dim, *, ScalarType? dtype=None, bool reverse=False, "
      "bool exclusive=False) -> Tensor");
  m.def(
      "masked_cumsum(Tensor x, Tensor mask, int dim, *, ScalarType? dtype=None, "
      "bool reverse=False, bool exclusive=False, bool drop_masked=False) -> Tensor");
}

TORCH_LIBRARY_IMPL(hotops, CompositeExplicitAutograd, m) {
  m.impl("cumsum", cumsum);
  m.impl("masked_cumsum", masked_cumsum);
}

}  // namespace
}  // namespace hotops::scan
