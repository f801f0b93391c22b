// What a scan computes, apart from how: the operation that combines elements, and what happens to
// an element on its way into and out of a tile.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/common/cuda/pack.cuh"

namespace hotops::ops::scan::cuda {

/// The engine asks only that `combine` be associative: it always passes the earlier value first.
template <class T>
struct Sum {
  using Value = T;
  __device__ static T identity() { return T{0}; }
  __device__ static T combine(T earlier, T later) { return earlier + later; }
};

/// Elements are read as `In`, wait in shared memory as `Staged` and are written as `Out`. Integers
/// are summed as unsigned, so that they wrap.
template <class In_, class Mask_, class Staged_ = In_, class Out_ = In_>
struct MaskedSum {
  using In = In_;
  using Mask = Mask_;
  using Staged = Staged_;
  using Out = Out_;
  using Op = Sum<std::conditional_t<sizeof(Staged) == 2, float, Staged>>;
  static constexpr bool kMasksAfter = !std::is_integral_v<In>;

  template <int kSize>
  using Staging = Pack<Staged, kSize>;

  template <int kSize>
  __device__ static Staging<kSize> stage(const Pack<In, kSize>& x) {
    return Staging<kSize>::of([&](int i) { return static_cast<Staged>(x[i]); });
  }

  /// x is input before the scan, and staged sums after it.
  template <class T, int kSize>
  __device__ static Staging<kSize> weigh(const Pack<T, kSize>& x, const Pack<Mask, kSize>& mask) {
    if constexpr (sizeof(Staged) == 2) {
      using Pair = std::conditional_t<std::is_same_v<Staged, __half>, __half2, __nv_bfloat162>;
      constexpr uint32_t kOne = std::is_same_v<Staged, __half> ? 0x3C00 : 0x3F80;
      return Staging<kSize>::of_words([&](int i) {
        return reinterpret<uint32_t>(reinterpret<Pair>(x.word(i)) *
                                     reinterpret<Pair>(bool_pair(mask, i) * kOne));
      });
    } else {
      return Staging<kSize>::of([&](int i) {
        const Staged product = static_cast<Staged>(x[i]) * static_cast<Staged>(mask[i]);
        // An integer product wraps in the input's width before it is widened, as stock's does.
        return static_cast<Staged>(
            static_cast<std::conditional_t<std::is_integral_v<In>, In, Staged>>(product));
      });
    }
  }

  template <class T, int kSize>
  __device__ static Staging<kSize> drop(const Pack<T, kSize>& x, const Pack<Mask, kSize>& mask) {
    if constexpr (sizeof(Staged) == 2) {
      return Staging<kSize>::of_words(
          [&](int i) { return x.word(i) & bool_pair(mask, i) * 0xFFFF; });
    } else {
      return Staging<kSize>::of(
          [&](int i) { return mask[i] == Mask{} ? Staged{} : static_cast<Staged>(x[i]); });
    }
  }

 private:
  /// Two bools, one in each half of a word. The plan stages 16 bits only beside a mask of bools.
  template <int kSize>
  __device__ static uint32_t bool_pair(const Pack<Mask, kSize>& mask, int pair) {
    return __byte_perm(mask.word(pair / 2), 0, pair % 2 == 0 ? 0x4140 : 0x4342);
  }
};

}  // namespace hotops::ops::scan::cuda
