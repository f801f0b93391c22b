// The part of a row that one thread holds in registers.
//
// Threads take turns at the row's *packs*: its aligned pieces of 16 bytes. A *ragged* row does not
// start or end with one, and the few items before the first pack and after the last are its
// *edges*, which are dealt out singly. So an odd width moves through memory in the same whole packs
// as any.
//
//     | e e e | pack of thread 0 | pack of thread 1 | ... | pack of thread 0 | ... | e e |
//
// At 16 bits an item may cost some 20 instructions before they, and not the memory, set the pace.
// So nothing here branches: a thread computes on zeros in the place of items that it lacks.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/common/cuda/registers.cuh"
#include "ops/common/cuda/rows.cuh"

namespace hotops::ops {

/// For rows that are shared by at least kFewestThreads. With 0 there, every row of every tensor
/// must be made of whole packs.
template <class T, int kPacks, int kFewestThreads>
class Share {
 public:
  using Item = T;
  static constexpr bool kRagged = kFewestThreads > 0;
  static constexpr int kSize = kPackSize<T>;
  static constexpr int kInPacks = kPacks * kSize;
  static constexpr int kEdges = kRagged ? 2 * kSize / std::max(kFewestThreads, 1) : 0;
  static constexpr int kItems = kInPacks + kEdges;

  /// The thread's items of one tensor, as memory holds them.
  struct Items {
    /// The items value(0), value(1) and so on.
    template <class Function>
    __device__ static Items rounded(const Function& value) {
      Items items;
#pragma unroll
      for (int p = 0; p < kPacks; ++p)
        items.packs[p] = rounded_pack<T>([&](int i) { return value(p * kSize + i); });
#pragma unroll
      for (int e = 0; e < kEdges; ++e) items.edges[e] = static_cast<T>(value(kInPacks + e));
      return items;
    }

    __device__ float operator[](int item) const {
      return item < kInPacks ? widened<T>(packs[item / kSize], item % kSize)
                             : static_cast<float>(edges[item - kInPacks]);
    }

    FullPack<T> packs[kPacks];
    T edges[std::max(kEdges, 1)];
  };

  /// Columns `first` to `end` of a row. Packs are aligned as in the dense result, where the row
  /// starts at element `start`.
  __device__ Share(uint32_t thread, uint32_t threads, int64_t start, uint32_t first, uint32_t end)
      : stride_(threads * kSize), end_(end) {
    const uint32_t head =
        kRagged ? min(end - first, -static_cast<uint32_t>(start + first) % kSize) : 0;
    const uint32_t in_packs = kRagged ? (end - first - head) / kSize * kSize : end - first;
    first_pack_ = first + head + thread * kSize;
    packs_end_ = first + head + in_packs;
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      const uint32_t column = first + thread + e * threads;
      edges_[e] = column < first + head ? column : column + in_packs;
    }
  }

  /// The same share, or nothing at all.
  __device__ Share only_if(bool is_wanted) const {
    Share share = *this;
    if (!is_wanted) share.packs_end_ = share.end_ = 0;
    return share;
  }

  __device__ bool has(int item) const {
    return item < kInPacks ? column_of(item / kSize * kSize) < packs_end_ : column_of(item) < end_;
  }

  __device__ uint32_t column_of(int item) const {
    return item < kInPacks ? first_pack_ + item / kSize * stride_ + item % kSize
                           : edges_[item - kInPacks];
  }

  /// Starts all the loads, and waits for none. For a row that most likely lies as the result's
  /// does.
  __device__ Items load(const T* row) const {
    return is_at(kPackBytes, row) ? load(row, 0, load_aligned<T>) : load_shifted(row);
  }

  /// For any other row, such as a weight. Items that the thread lacks are `absent`.
  __device__ Items load_shifted(const T* row, float absent = 0) const {
    if (!kRagged) return load(row, absent, load_aligned<T>);
    if (sizeof(T) == 4 || is_at(4, row)) return load(row, absent, load_words<T>);
    return load(row, absent, load_straddling<T>);
  }

  __device__ void store(T* row, const Items& items) const {
    for_each_pack(row, [&](int p, T* first) { items.packs[p].write(first); });
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      if (has(kInPacks + e)) row[edges_[e]] = items.edges[e];
    }
  }

 private:
  /// Whether the row's packs start at multiples of so many bytes.
  __device__ bool is_at(uint32_t bytes, const T* row) const {
    return !kRagged || reinterpret_cast<uintptr_t>(row + first_pack_) % bytes == 0;
  }

  template <class Pointer, class Function>
  __device__ void for_each_pack(Pointer row, const Function& function) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      Pointer first = row + column_of(p * kSize);
      pin(first);  // Or the address is worked out in a branch.
      if (has(p * kSize)) function(p, first);
    }
  }

  template <class Load>
  __device__ Items load(const T* row, float absent, const Load& load_pack) const {
    Items items = Items::rounded([&](int) { return absent; });
    for_each_pack(row, [&](int p, const T* first) { items.packs[p] = load_pack(first); });
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      if (has(kInPacks + e)) items.edges[e] = __ldg(row + edges_[e]);
    }
    return items;
  }

  uint32_t stride_;
  uint32_t end_;
  uint32_t first_pack_;
  uint32_t packs_end_;
  uint32_t edges_[std::max(kEdges, 1)];  ///< Their columns.
};

}  // namespace hotops::ops
