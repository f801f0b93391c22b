// The policy of the cumulative sums. The mask is applied in a pass of its own over the tile, a pack
// at a time, so that the scan itself reads one array.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "ops/common/cuda/pack.cuh"
#include "ops/scan/cuda/arrays.cuh"
#include "ops/scan/cuda/bulk.cuh"
#include "ops/scan/cuda/staging.cuh"
#include "ops/scan/cuda/tile.cuh"
#include "ops/scan/sum_problem.h"

namespace hotops::ops::scan::cuda {

/// Elements are read as `In`, wait in shared memory as `Term` and are written as `Out`. Integers
/// are summed as unsigned, so that they wrap.
template <class In, class Mask, class Term = In, class Out = In>
class MaskedSum {
 public:
  using Inputs = Tuple<In, Mask>;
  using Staged = Tuple<Term>;
  using Result = Out;
  using Field = std::conditional_t<sizeof(Term) == 2, float, Term>;
  using Value = Field;

  explicit MaskedSum(const SumProblem& problem)
      : x_is_bool_(problem.x().dtype == Dtype::kBool),
        mask_is_bool_(problem.mask().dtype == Dtype::kBool),
        mask_place_(problem.mask_place),
        drop_masked_(problem.drop_masked) {}

  __device__ static Value identity() { return 0; }
  __device__ static Value lift(Staged term) {
    return static_cast<Value>(::cuda::std::get<0>(term));
  }
  __device__ static Value combine(Value earlier, Value later) { return earlier + later; }
  __device__ static Staged project(Value sum, Staged) { return Staged(static_cast<Term>(sum)); }

  __device__ void before_scan(const Tile& tile, const Arrays<MaskedSum>& arrays) const {
    In* const x = arrays.template input<0>();
    if (mask_place_ == MaskPlace::kBeforeScan) {
      apply_mask(tile, arrays, x);
    } else if constexpr (!std::is_same_v<In, Term>) {
      convert(tile, arrays, x, [](const auto& pack, const auto&) { return widen(pack); });
    }
  }

  __device__ void after_scan([[maybe_unused]] const Tile& tile,
                             [[maybe_unused]] const Arrays<MaskedSum>& arrays) const {
    if constexpr (!std::is_integral_v<In>) {
      if (mask_place_ == MaskPlace::kAfterScan)
        apply_mask(tile, arrays, arrays.template staged<0>());
    }
  }

 private:
  template <int kSize>
  using Terms = Pack<Term, kSize>;

  /// `source` is the input before the scan, and the sums after it.
  template <class T>
  __device__ void apply_mask(const Tile& tile, const Arrays<MaskedSum>& arrays, T* source) const {
    if (drop_masked_) {
      convert(tile, arrays, source, [](const auto& x, const auto& mask) { return drop(x, mask); });
    } else {
      convert(tile, arrays, source, [](const auto& x, const auto& mask) { return weigh(x, mask); });
    }
  }

  /// Fills the staged array with function(pack of `source`, pack of the mask). That takes in the
  /// gaps between the rows, which is simpler than leaving them out.
  template <class T, class Function>
  __device__ void convert(const Tile& tile, const Arrays<MaskedSum>& arrays, T* source,
                          const Function& function) const {
    constexpr int kSize = sizeof(Term) == 8 ? 2 : kPackSize<MaskedSum, Out>;
    constexpr int kStride = kThreads * kSize;
    constexpr int kBatch = 3;  // A full tile is a little over eight strides.
    const int end = tile.origin + tile.rows * tile.args.plan.pitch;
#pragma unroll 1
    for (int first = tile.origin & -kSize; first < end; first += kBatch * kStride) {
      const auto place = [&](int b) {
        return first + b * kStride + static_cast<int>(threadIdx.x) * kSize;
      };
      Pack<T, kSize> x[kBatch] = {};
      Pack<Mask, kSize> masks[kBatch] = {};
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (place(b) >= end) continue;
        x[b] = pack_at<kSize>(source + place(b));
        masks[b] = pack_at<kSize>(arrays.template input<1>() + place(b));
      }
      // A narrow x lies in the top of the staged array. Writes catch up with reads from below, so
      // all threads finish reading a batch before any writes it.
      if constexpr (sizeof(T) < sizeof(Term)) __syncthreads();
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (place(b) < end)
          pack_at<kSize>(arrays.template staged<0>() + place(b)) =
              function(as_numbers(x[b], x_is_bool_), as_numbers(masks[b], mask_is_bool_));
      }
    }
    if (mask_place_ == MaskPlace::kAfterScan) bulk::fence();
    __syncthreads();
  }

  /// Any byte but 0 is a true bool, and counts as 1.
  template <class T, int kSize>
  __device__ static Pack<T, kSize> as_numbers(const Pack<T, kSize>& pack, bool is_bool) {
    if (sizeof(T) > 1 || !is_bool) return pack;
    return Pack<T, kSize>::of_words([&](int i) { return __vsetne4(pack.word(i), 0); });
  }

  template <int kSize>
  __device__ static Terms<kSize> widen(const Pack<In, kSize>& x) {
    return Terms<kSize>::of([&](int i) { return static_cast<Term>(x[i]); });
  }

  template <class T, int kSize>
  __device__ static Terms<kSize> weigh(const Pack<T, kSize>& x, const Pack<Mask, kSize>& mask) {
    if constexpr (sizeof(Term) == 2) {
      using Pair = std::conditional_t<std::is_same_v<Term, __half>, __half2, __nv_bfloat162>;
      constexpr uint32_t kOne = std::is_same_v<Term, __half> ? 0x3C00 : 0x3F80;
      return Terms<kSize>::of_words([&](int i) {
        return reinterpret<uint32_t>(reinterpret<Pair>(x.word(i)) *
                                     reinterpret<Pair>(bool_pair(mask, i) * kOne));
      });
    } else {
      return Terms<kSize>::of([&](int i) {
        const Term product = static_cast<Term>(x[i]) * static_cast<Term>(mask[i]);
        // An integer product wraps in the input's width before it is widened, as stock's does.
        return static_cast<Term>(
            static_cast<std::conditional_t<std::is_integral_v<In>, In, Term>>(product));
      });
    }
  }

  template <class T, int kSize>
  __device__ static Terms<kSize> drop(const Pack<T, kSize>& x, const Pack<Mask, kSize>& mask) {
    if constexpr (sizeof(Term) == 2) {
      return Terms<kSize>::of_words([&](int i) { return x.word(i) & bool_pair(mask, i) * 0xFFFF; });
    } else {
      return Terms<kSize>::of(
          [&](int i) { return mask[i] == Mask{} ? Term{} : static_cast<Term>(x[i]); });
    }
  }

  /// Two bools, one in each half of a word. Terms have 16 bits only beside a mask of bools.
  template <int kSize>
  __device__ static uint32_t bool_pair(const Pack<Mask, kSize>& mask, int pair) {
    return __byte_perm(mask.word(pair / 2), 0, pair % 2 == 0 ? 0x4140 : 0x4342);
  }

  bool x_is_bool_;
  bool mask_is_bool_;
  MaskPlace mask_place_;
  bool drop_masked_;
};

}  // namespace hotops::ops::scan::cuda
