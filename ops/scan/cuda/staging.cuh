// Moves a tile into shared memory and out again, applying the mask on one of the two ways.
//
// Loads are asynchronous and need no registers, so the whole tile is in flight at once. They take
// the neighbours in the first and last pack along; only stores trim the ends.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>
#include <type_traits>

#include "ops/common/cuda/warp.cuh"
#include "ops/scan/cuda/bulk.cuh"
#include "ops/scan/cuda/tile.cuh"

namespace hotops::ops::scan::cuda {

/// All threads of the block call each function together.
template <class Policy>
class Staging {
  using In = typename Policy::In;
  using Mask = typename Policy::Mask;
  using Staged = typename Policy::Staged;
  using Out = typename Policy::Out;
  static constexpr int kSectorBytes = 32;
  static constexpr bool kWidens = !std::is_same_v<In, Staged>;

  template <class T>
  static constexpr int kPackSize = sizeof(T) == 8 ? 2 : row_alignment(sizeof(Out));

 public:
  __device__ Staging(const Tile& tile, char* shared)
      : tile_(tile), args_(tile.args), shared_(shared) {}

  __device__ Staged* staged() const { return reinterpret_cast<Staged*>(shared_); }

  __device__ void load(bulk::Loads& loads) const {
    start_load(args_.x, input(), loads);
    if (args_.mask_place != MaskPlace::kNone) start_load(args_.mask, mask(), loads);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    if (threadIdx.x == 0) loads.await();
    __syncthreads();
    if (args_.mask_place == MaskPlace::kBeforeScan) {
      apply_mask(input());
    } else if constexpr (kWidens) {
      convert(input(), [](const auto& x, const auto&) { return Policy::stage(x); });
    }
  }

  /// Comes after `bulk::fence` and a barrier.
  __device__ void store() const {
    if constexpr (Policy::kMasksAfter) {
      if (args_.mask_place == MaskPlace::kAfterScan) apply_mask(staged());
    }
    constexpr int kSize = kPackSize<Out>;
    Out* const result = static_cast<Out*>(args_.result);
    const auto store_one = [&](int64_t index, int place) {
      result[index] = static_cast<Out>(staged()[place]);
    };
    if (args_.turned) return tile_.for_each_turned_element<kSectorBytes / sizeof(Out)>(store_one);
    tile_.for_each_loose_element<kSize>(store_one);
    if (bulk::kAvailable && std::is_same_v<Staged, Out> && tile_.contiguous()) {
      const int head = -tile_.origin & (kSize - 1);
      const int count = (tile_.segment_length() - head) & -kSize;
      if (threadIdx.x == 0 && count > 0)
        bulk::store(result + tile_.base + head, staged() + tile_.origin + head,
                    count * sizeof(Out));
      return;
    }
    tile_.for_each_pack<kSize, true>([&](int64_t index, int place) {
      const auto sums = pack_at<kSize>(staged() + place);
      Pack<Out, kSize>::of([&](int i) { return static_cast<Out>(sums[i]); }).write(result + index);
    });
  }

 private:
  __device__ In* input() const {
    return reinterpret_cast<In*>(shared_ + (kWidens ? args_.plan.input_offset : 0));
  }
  __device__ Mask* mask() const {
    return reinterpret_cast<Mask*>(shared_ + args_.plan.mask_offset);
  }

  template <int kSize, class T>
  __device__ static Pack<T, kSize>& pack_at(T* first) {
    return *reinterpret_cast<Pack<T, kSize>*>(first);
  }

  template <class T>
  __device__ void start_load(const Reader& reader, T* shared, bulk::Loads& loads) const {
    constexpr int kSize = kPackSize<T>;
    const auto copy_packs = [&](auto size) {
      tile_.for_each_pack<size, false>([&, size](int64_t index, int place) {
        __pipeline_memcpy_async(shared + place, reader.dense<T>(index), size * sizeof(T));
      });
    };
    const bool rows_share_packs = tile_.contiguous() && args_.inner % kSize != 0;
    if (reader.repeats_for(args_.inner) && args_.plan.width >= kWarpSize && !rows_share_packs) {
      fill_rows(reader, shared);
    } else if (reader.scattered() && args_.inner >= kSize) {  // Most likely transposed.
      tile_.for_each_pack_down_rows<kSize>([&](int64_t index, int place) {
        pack_at<kSize>(shared + place) = reader.read<T, kSize>(index);
      });
    } else if (!tile_.lies_densely_in(reader)) {
      tile_.for_each_pack<kSize, false>(
          [&](int64_t index, int place) { reader.copy<T, kSize>(shared + place, index); });
    } else if (bulk::kAvailable && tile_.contiguous()) {
      const int margin = tile_.origin % kTileAlignment;
      const uint32_t length =
          (margin + tile_.segment_length() + kTileAlignment - 1) & -kTileAlignment;
      if (threadIdx.x == 0)
        loads.start(shared + tile_.origin - margin, reader.dense<T>(tile_.base - margin),
                    length * sizeof(T));
    } else if (sizeof(T) == 1 && (args_.inner | args_.plan.width) % kTileAlignment == 0) {
      copy_packs(std::integral_constant<int, kPackBytes / sizeof(T)>{});
    } else {
      copy_packs(std::integral_constant<int, kSize>{});
    }
  }

  /// For an operand with one value per row, as a padding mask has. A lane fetches the value of a
  /// row, and then its whole warp writes it out.
  template <class T>
  __device__ void fill_rows(const Reader& reader, T* shared) const {
    constexpr int kSize = kPackSize<T>;
    constexpr int kWarps = kScanThreads / kWarpSize;
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
    for (int first = threadIdx.x / kWarpSize; first < tile_.rows; first += kScanThreads) {
      const T item =
          reader.item<T>(tile_.base + min(first + lane * kWarps, tile_.rows - 1) * args_.inner);
      const auto mine = Pack<T, kSize>::of([&](int) { return item; }).word(0);
#pragma unroll 1
      for (int row = first; row < min(first + kScanThreads, tile_.rows); row += kWarps) {
        const auto word = __shfl_sync(kAllLanes, mine, (row - first) / kWarps);
        const int start = tile_.origin + row * args_.plan.pitch;
#pragma unroll 1
        for (int place = (start & -kSize) + lane * kSize; place < start + tile_.columns;
             place += kWarpSize * kSize) {
          pack_at<kSize>(shared + place) = Pack<T, kSize>::of_words([&](int) { return word; });
        }
      }
    }
  }

  template <class T>
  __device__ void apply_mask(T* source) const {
    if (args_.drop_masked) {
      convert(source, [](const auto& x, const auto& mask) { return Policy::drop(x, mask); });
    } else {
      convert(source, [](const auto& x, const auto& mask) { return Policy::weigh(x, mask); });
    }
  }

  /// Any byte but 0 is a true bool, and counts as 1.
  template <class T, int kSize>
  __device__ static Pack<T, kSize> as_values(const Pack<T, kSize>& pack, bool is_bool) {
    if (sizeof(T) > 1 || !is_bool) return pack;
    return Pack<T, kSize>::of_words([&](int i) { return __vsetne4(pack.word(i), 0); });
  }

  /// Makes staged packs from packs of `source` and of the mask, gaps between rows and all.
  template <class T, class Function>
  __device__ void convert(T* source, const Function& function) const {
    constexpr int kSize = kPackSize<Staged>;
    constexpr int kStride = kScanThreads * kSize;
    constexpr int kBatch = 3;  // A full tile is a little over eight strides.
    const int end = tile_.origin + tile_.rows * args_.plan.pitch;
#pragma unroll 1
    for (int first = tile_.origin & -kSize; first < end; first += kBatch * kStride) {
      const auto place = [&](int b) {
        return first + b * kStride + static_cast<int>(threadIdx.x) * kSize;
      };
      Pack<T, kSize> x[kBatch] = {};
      Pack<Mask, kSize> masks[kBatch] = {};
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (place(b) >= end) continue;
        x[b] = pack_at<kSize>(source + place(b));
        masks[b] = pack_at<kSize>(mask() + place(b));
      }
      // A narrow x lies in the top of the staged tile, which overwrites it from below as it is
      // read.
      if constexpr (sizeof(T) < sizeof(Staged)) __syncthreads();
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (place(b) < end)
          pack_at<kSize>(staged() + place(b)) =
              function(as_values(x[b], args_.x_is_bool), as_values(masks[b], args_.mask_is_bool));
      }
    }
    if (args_.mask_place == MaskPlace::kAfterScan) bulk::fence();
    __syncthreads();
  }

  const Tile& tile_;
  const ScanArguments& args_;
  char* shared_;
};

}  // namespace hotops::ops::scan::cuda
