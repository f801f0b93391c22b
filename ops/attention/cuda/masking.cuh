// From a tile's product to its scores: the scale, the mask, the causal diagonal and the last key.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/attention/cuda/sweep.cuh"
#include "ops/split/sm90/three_products.cuh"

namespace hotops::ops::attention::cuda {

inline constexpr float kLog2E = 1.44269504F;

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// A thread's elements of the mask. They are asked for early and not looked at until `apply`, so
/// that the loads overlap the product.
template <bool kHoldsQueries>
class MaskPart {
 public:
  __device__ void load(const Problem& p, const Header& header) {
    p.mask.is_bool ? load_as<uint8_t>(p, header) : load_as<uint32_t>(p, header);
  }

  __device__ void apply(const Mask& mask, float (&scores)[kScores], float factor) const {
    if (mask.is_bool) {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        scores[i] = bits_[i] != 0 ? __fmul_rn(scores[i], factor) : -INFINITY;
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        scores[i] = fmaf(scores[i], factor, __uint_as_float(bits_[i]));
    }
  }

 private:
  /// Places outside read as the nearest inside.
  template <class T>
  __device__ void load_as(const Problem& p, const Header& header) {
    const T* rows[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int held =
          min(header.first_held + own_row(h), (kHoldsQueries ? p.queries : p.keys) - 1);
      rows[h] = kHoldsQueries
                    ? p.mask.at<T>(header.batch, header.head, held, header.first_streamed)
                    : p.mask.at<T>(header.batch, header.head, header.first_streamed, held);
    }
    const int stride = kHoldsQueries ? p.mask.key_stride : p.mask.query_stride;
    const int last = (kHoldsQueries ? p.keys : p.queries) - 1 - header.first_streamed;
    const bool is_paired =
        (reinterpret_cast<uintptr_t>(rows[0]) | reinterpret_cast<uintptr_t>(rows[1])) % 8 == 0;
    if (kHoldsQueries && stride == 1 && last >= kTileRows - 1 &&
        (sizeof(T) == 1 || __all_sync(kAllLanes, is_paired))) {
#pragma unroll
      for (const T*& row : rows) {
        row += own_column();
        pin(row);
      }
#pragma unroll
      for (int i = 0; i < kScores; i += 2)
        load_pair(rows[row_of_item(i)] + column_of_item(i), bits_[i], bits_[i + 1]);
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        bits_[i] =
            __ldg(rows[row_of_item(i)] + min(own_column() + column_of_item(i), last) * stride);
    }
  }

  /// Plain loads would be merged with those of the general case, and get an address each.
  __device__ static void load_pair(const uint8_t* from, uint32_t& first, uint32_t& second) {
    asm("ld.global.nc.u8 %0, [%2];\nld.global.nc.u8 %1, [%2 + 1];"
        : "=r"(first), "=r"(second)
        : "l"(from));
  }

  __device__ static void load_pair(const uint32_t* from, uint32_t& first, uint32_t& second) {
    const uint2 pair = __ldg(reinterpret_cast<const uint2*>(from));
    first = pair.x;
    second = pair.y;
  }

  uint32_t bits_[kScores];
};

/// Sets the scores of keys that do not exist, or that come after their query, to -inf.
template <bool kHoldsQueries>
__device__ void trim_scores(const Problem& p, const Header& header, float (&scores)[kScores]) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int held = header.first_held + own_row(h);
    // The last key of a held query, or the first query of a held key.
    const int bound = kHoldsQueries    ? min(p.keys - 1, p.causal ? held : p.keys)
                      : held >= p.keys ? header.first_streamed + kTileRows
                                       : (p.causal ? held : 0);
    const int limit = bound - header.first_streamed - own_column();
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const bool is_out = kHoldsQueries ? column_of_item(i) > limit : column_of_item(i) < limit;
      if (row_of_item(i) == h && is_out) scores[i] = -INFINITY;
    }
  }
}

/// Waits for a product that is under way, and makes it the scores. Each is rounded by itself, and
/// not as part of a later operation, since both passes must agree on a row's shift.
template <bool kHoldsQueries, class S>
__device__ void await_scores(const Problem& p, const Stage<S>& stage, float (&scores)[kScores],
                             float factor) {
  if (stage.asks(duty::kReadMask)) {
    MaskPart<kHoldsQueries> mask;
    mask.load(p, stage.header());
    split::await_products(scores);
    mask.apply(p.mask, scores, factor);
  } else {
    split::await_products(scores);
#pragma unroll
    for (float& score : scores) score = __fmul_rn(score, factor);
  }
  if (stage.asks(duty::kTrim)) trim_scores<kHoldsQueries>(p, stage.header(), scores);
}

}  // namespace hotops::ops::attention::cuda
