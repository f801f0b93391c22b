// Tensors for kernels to fill. On the CPU they ask for huge pages and, unlike at::empty, are not
// filled first when deterministic algorithms are on.
#pragma once

#include <ATen/core/Tensor.h>

namespace hotops::ops {

at::Tensor empty_result(at::IntArrayRef sizes, c10::ScalarType dtype, c10::Device device);

/// Contiguous, with the dtype and device of `like`.
inline at::Tensor empty_result(at::IntArrayRef sizes, const at::Tensor& like) {
  return empty_result(sizes, like.scalar_type(), like.device());
}

/// The strides must leave no gaps.
at::Tensor empty_result(at::IntArrayRef sizes, at::IntArrayRef strides, const at::Tensor& like);

}  // namespace hotops::ops
