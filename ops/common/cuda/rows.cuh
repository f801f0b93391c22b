// For kernels that work on contiguous rows of half, bfloat16 or float, and compute in float.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/pack.cuh"
#include "ops/common/integers.h"
#include "ops/common/operand.h"

namespace hotops::ops {

/// Calls `function` with a value of the type.
template <class Function>
auto with_float_type(Dtype dtype, const Function& function) {
  return dtype == Dtype::kHalf       ? function(__half{})
         : dtype == Dtype::kBFloat16 ? function(__nv_bfloat16{})
                                     : function(float{});
}

template <class T>
inline constexpr int kPackSize = kPackBytes / sizeof(T);

template <class T>
using FullPack = Pack<T, kPackSize<T>>;

/// The pack of item(0), item(1) and so on, each rounded from a float.
template <class T, class Function>
__device__ FullPack<T> rounded_pack(const Function& item) {
  return FullPack<T>::of_words([&](int word) {
    if constexpr (std::is_same_v<T, __half>) {
      return reinterpret<uint32_t>(__floats2half2_rn(item(2 * word), item(2 * word + 1)));
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return reinterpret<uint32_t>(__floats2bfloat162_rn(item(2 * word), item(2 * word + 1)));
    } else {
      return __float_as_uint(item(word));
    }
  });
}

template <class T>
__device__ FullPack<T> load_aligned(const T* first) {
  return reinterpret<FullPack<T>>(__ldg(reinterpret_cast<const uint4*>(first)));
}

/// A pack from any address. 16-bit items take five loads: three aligned pairs, and two singles.
template <class T>
__device__ FullPack<T> load_unaligned(const T* first) {
  if constexpr (sizeof(T) == 4) {
    return FullPack<T>::of([&](int i) { return __ldg(first + i); });
  } else {
    const auto* const items = reinterpret_cast<const uint16_t*>(first);
    const bool odd = reinterpret_cast<uintptr_t>(first) % 4 != 0;
    const auto* const pairs = reinterpret_cast<const uint32_t*>(items + odd);
    const uint32_t words[] = {__ldg(pairs), __ldg(pairs + 1), __ldg(pairs + 2)};
    const uint32_t single = __ldg(items + (odd ? 0 : 6));
    const uint32_t last = __ldg(items + 7);
    return FullPack<T>::of_words([&](int i) {
      if (i == 3) return __byte_perm(odd ? words[2] : single, last, odd ? 0x5432 : 0x5410);
      const uint32_t before = i == 0 ? single : words[i - 1];
      return __byte_perm(before, words[i], !odd ? 0x7654 : i == 0 ? 0x5410 : 0x5432);
    });
  }
}

/// Finds the rows of an Operand whose flat index is the number of a row.
template <class T>
class Rows {
 public:
  explicit Rows(const Operand& operand)
      : data_(static_cast<const T*>(operand.data)), dims_(operand.dims) {
    for (int d = 0; d < dims_; ++d) {
      sizes_[d] = Divisor<uint32_t>(operand.sizes[d]);
      strides_[d] = operand.strides[d];
    }
  }

  constexpr explicit operator bool() const { return data_ != nullptr; }

  /// Whether every row starts where a pack may.
  bool are_aligned() const {
    bool aligned = is_aligned(data_, kPackBytes);
    for (int d = 0; d < dims_; ++d)
      aligned &= sizes_[d].value == 1 || strides_[d] % kPackSize<T> == 0;
    return aligned;
  }

  __device__ const T* operator[](uint32_t row) const {
    const T* first = data_;
#pragma unroll 1
    for (int d = 0; d < dims_ - 1; ++d) {
      const auto [higher, digit] = sizes_[d].divide(row);
      first += digit * strides_[d];
      row = higher;
    }
    return first + row * strides_[dims_ - 1];
  }

 private:
  const T* data_;
  int dims_;
  Divisor<uint32_t> sizes_[Operand::kMaxDims];
  int64_t strides_[Operand::kMaxDims] = {};
};

}  // namespace hotops::ops
