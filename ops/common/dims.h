// Sizes and strides as broadcasting sees them: dims are counted from the back, starting at 1, and
// those that a tensor lacks have size 1.
#pragma once

#include <c10/util/ArrayRef.h>

#include <cstdint>

namespace hotops::ops {

inline int64_t size_at(c10::IntArrayRef sizes, size_t back) {
  return back <= sizes.size() ? sizes[sizes.size() - back] : 1;
}

/// 0 for a dim of size 1.
inline int64_t stride_at(c10::IntArrayRef sizes, c10::IntArrayRef strides, size_t back) {
  return size_at(sizes, back) > 1 ? strides[sizes.size() - back] : 0;
}

}  // namespace hotops::ops
