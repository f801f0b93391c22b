// The part of a row that one thread holds in registers.
//
// Threads take turns at the row's *packs*: its aligned pieces of 16 bytes. A *ragged* row does not
// start or end with one, and the few items before the first pack and after the last are its
// *edges*, which are dealt out singly. So an odd width moves through memory in the same whole packs
// as any.
//
//     | e e e | pack of thread 0 | pack of thread 1 | ... | pack of thread 0 | ... | e e |
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/common/cuda/prefetch.cuh"
#include "ops/common/cuda/rows.cuh"

namespace hotops::ops::norm::cuda {

/// A ragged row has at least this many threads, to hold its edges.
inline constexpr int kFewestRaggedThreads = 8;

/// Without kRagged, every row of every tensor is made of whole packs.
template <class T, int kPacks, bool kRagged>
class Share {
 public:
  using Item = T;
  static constexpr int kSize = kPackSize<T>;
  static constexpr int kEdges = kRagged ? 2 * kSize / kFewestRaggedThreads : 0;
  static constexpr int kItems = kPacks * kSize + kEdges;
  static constexpr int kColumnsPerThread = kPacks * kSize;

  /// The thread's items of one tensor, as they were loaded.
  struct Items {
    __device__ float operator[](int item) const {
      return static_cast<float>(item < kPacks * kSize ? packs[item / kSize][item % kSize]
                                                      : edges[item - kPacks * kSize]);
    }

    FullPack<T> packs[kPacks];
    T edges[std::max(kEdges, 1)];
  };

  /// Columns `first` to `end` of a row. Packs are aligned as in the dense result, where the row
  /// starts at element `start`.
  __device__ Share(int thread, int threads, int64_t start, int first, int end)
      : threads_(threads), end_(end) {
    const int head =
        kRagged ? min(end - first, static_cast<int>(-(start + first) & (kSize - 1))) : 0;
    const int in_packs = (end - first - head) & -kSize;
    first_pack_ = first + head + thread * kSize;
    packs_end_ = first + head + in_packs;
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      const int edge = thread + e * threads;
      edges_[e] = first + (edge < head ? edge : edge + in_packs);
    }
  }

  /// Leaves the thread nothing, for a row past the last.
  __device__ void clear() { packs_end_ = end_ = 0; }

  /// Calls function(item) for each item that the thread has.
  template <class Function>
  __device__ void for_each(const Function& function) const {
    for_each_column([&](int item, int) { function(item); });
  }

  /// The same with function(item, column).
  template <class Function>
  __device__ void for_each_column(const Function& function) const {
    for_each_pack([&](int p) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) function(p * kSize + i, column_of(p) + i);
    });
    for_each_edge([&](int e) { function(kPacks * kSize + e, edges_[e]); });
  }

  /// Starts all the loads, and waits for none. Items that the thread lacks are 0.
  __device__ Items load(const T* row) const {
    Items items{};
    if (!kRagged || reinterpret_cast<uintptr_t>(row + first_pack_) % kPackBytes == 0) {
      for_each_pack([&](int p) { items.packs[p] = load_aligned(row + column_of(p)); });
    } else {
      for_each_pack([&](int p) { items.packs[p] = load_unaligned(row + column_of(p)); });
    }
    for_each_edge([&](int e) { items.edges[e] = __ldg(row + edges_[e]); });
    return items;
  }

  __device__ void prefetch(const T* row) const {
    for_each_pack([&](int p) { prefetch_to_l2(row + column_of(p)); });
  }

  /// Calls function(item, parameter) with the item's own element of a weight or bias. Those come
  /// from the cache, so a pack at a time is enough.
  template <class Function>
  __device__ void for_each_with(const T* parameters, const Function& function) const {
    for_each_pack([&](int p) {
      const T* const first = parameters + column_of(p);
      const FullPack<T> pack = kRagged ? load_unaligned(first) : load_aligned(first);
#pragma unroll
      for (int i = 0; i < kSize; ++i) function(p * kSize + i, static_cast<float>(pack[i]));
    });
    for_each_edge([&](int e) {
      function(kPacks * kSize + e, static_cast<float>(__ldg(parameters + edges_[e])));
    });
  }

  /// The items value(0), value(1) and so on.
  template <class Function>
  __device__ static Items rounded(const Function& value) {
    Items items;
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      items.packs[p] = rounded_pack<T>([&](int i) { return value(p * kSize + i); });
#pragma unroll
    for (int e = 0; e < kEdges; ++e) items.edges[e] = static_cast<T>(value(kPacks * kSize + e));
    return items;
  }

  __device__ void store(T* row, const Items& items) const {
    for_each_pack([&](int p) { items.packs[p].write(row + column_of(p)); });
    for_each_edge([&](int e) { row[edges_[e]] = items.edges[e]; });
  }

 private:
  __device__ int column_of(int pack) const { return first_pack_ + pack * threads_ * kSize; }

  template <class Function>
  __device__ void for_each_pack(const Function& function) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      if (column_of(p) < packs_end_) function(p);
    }
  }

  template <class Function>
  __device__ void for_each_edge(const Function& function) const {
#pragma unroll
    for (int e = 0; e < kEdges; ++e) {
      if (edges_[e] < end_) function(e);
    }
  }

  int threads_;
  int end_;
  int first_pack_;
  int packs_end_;
  int edges_[std::max(kEdges, 1)];  ///< Their columns.
};

}  // namespace hotops::ops::norm::cuda
