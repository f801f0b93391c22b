#include "ops/common/results.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "ops/common/cpu/huge_pages.h"

namespace hotops::ops {

at::Tensor empty_result(at::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device) {
  if (!device.is_cpu()) return at::empty(sizes, at::device(device).dtype(dtype));
  at::Tensor result = at::detail::empty_cpu(sizes, dtype);
  cpu::advise_huge_pages(result.mutable_data_ptr(), result.nbytes());
  return result;
}

at::Tensor empty_result(at::IntArrayRef sizes, at::IntArrayRef strides, const at::Tensor& like) {
  at::Tensor result = empty_result(sizes, like);
  result.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return result;
}

}  // namespace hotops::ops
