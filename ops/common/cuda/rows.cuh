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

template <class T>
__device__ float widened(const FullPack<T>& pack, int i) {
  if constexpr (std::is_same_v<T, __half>) {
    const auto pair = reinterpret<__half2>(pack.word(i / 2));
    return i % 2 == 0 ? __low2float(pair) : __high2float(pair);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __uint_as_float(i % 2 == 0 ? pack.word(i / 2) << 16 : pack.word(i / 2) & 0xFFFF0000);
  } else {
    return pack[i];
  }
}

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

/// A pack from any multiple of 4 bytes.
template <class T>
__device__ FullPack<T> load_words(const T* first) {
  return FullPack<T>::of_words(
      [&](int i) { return __ldg(reinterpret_cast<const uint32_t*>(first) + i); });
}

/// A pack of 16-bit items from any other address: a single item, three pairs, and a single item.
template <class T>
__device__ FullPack<T> load_straddling(const T* first) {
  const auto* const items = reinterpret_cast<const uint16_t*>(first);
  const auto* const pairs = reinterpret_cast<const uint32_t*>(items + 1);
  const uint32_t words[] = {__ldg(items), __ldg(pairs), __ldg(pairs + 1), __ldg(pairs + 2),
                            __ldg(items + 7)};
  return FullPack<T>::of_words(
      [&](int i) { return __byte_perm(words[i], words[i + 1], i == 0 ? 0x5410 : 0x5432); });
}

/// Finds the rows of an Operand whose flat index is the number of a row.
template <class T>
class Rows {
 public:
  explicit Rows(const Operand& operand)
      : data_(static_cast<const T*>(operand.data)),
        dims_(operand.dims),
        slowest_stride_(operand.strides[dims_ - 1]) {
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
    return first + row * slowest_stride_;
  }

 private:
  const T* data_;
  int dims_;
  int64_t slowest_stride_;
  Divisor<uint32_t> sizes_[Operand::kMaxDims];
  int64_t strides_[Operand::kMaxDims] = {};
};

}  // namespace hotops::ops
