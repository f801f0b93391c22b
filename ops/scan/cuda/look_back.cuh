// Gives a tile the sum of all earlier tiles of its line, with the same bits on every run.
//
// Tiles post their sums as the leaves of a tree, and the last tile under a node posts that node's
// sum. The digits of a tile's number then name the few nodes that cover everything before it. Which
// nodes are added, and in what order, never depends on timing, and no sum is more than a few
// additions deep. A tile waits only for tiles with lower numbers, which are running already.
#pragma once

#include <cuda/atomic>
#include <cuda/std/bit>

#include <cstdint>
#include <type_traits>

#include "ops/scan/cuda/arguments.cuh"

namespace hotops::ops::scan::cuda {

/// A value that is its own ready flag, so that posting needs no fence and reading one round trip.
/// The scratch starts as all ones, which no posted word ever is.
template <class Value>
class Node {
  static constexpr bool kFloating = std::is_floating_point_v<Value>;
  static constexpr int kWords = kFloating ? 1 : 2;
  static constexpr int kHalfBits = 4 * sizeof(Value);
  using Word = std::conditional_t<sizeof(Value) == 4, uint32_t, uint64_t>;
  using Atomic = ::cuda::atomic_ref<Word, ::cuda::thread_scope_device>;
  static constexpr Word kEmpty = ~Word{0};

 public:
  __device__ void post(Value value) {
    if constexpr (kFloating) {
      // All ones is a NaN, and so is the word below it.
      store(0, min(::cuda::std::bit_cast<Word>(value), kEmpty - 1));
    } else {
      store(0, value << kHalfBits >> kHalfBits);
      store(1, value >> kHalfBits);
    }
  }

  __device__ Node peek() {
    Node copy;
    for (int i = 0; i < kWords; ++i)
      copy.words_[i] = Atomic(words_[i]).load(::cuda::memory_order_relaxed);
    return copy;
  }

  __device__ bool ready() const { return words_[0] != kEmpty && words_[kWords - 1] != kEmpty; }

  __device__ Value value() const {
    if constexpr (kFloating) {
      return ::cuda::std::bit_cast<Value>(words_[0]);
    } else {
      return words_[0] | words_[1] << kHalfBits;
    }
  }

 private:
  __device__ void store(int i, Word word) {
    Atomic(words_[i]).store(word, ::cuda::memory_order_relaxed);
  }

  Word words_[kWords] = {kEmpty};
};

/// One column's view of the tree of one span and strip. All threads of the block call it together.
template <class Op>
class LookBack {
  using Value = typename Op::Value;
  static constexpr int kFanOut = 1 << kFanOutBits;
  static constexpr int kMaxReaders = 16;  ///< Per column. More would only lengthen the final sum.
  static constexpr int kBatch = 4;        ///< Nodes that a reader asks for at once.
  static constexpr int kPollNanoseconds = 50;

 public:
  /// `partials` is shared memory for one value per thread.
  __device__ LookBack(const ScanArguments& args, int64_t chain, uint32_t tile, int group,
                      int column, Value* partials)
      : nodes_(args.scratch + kCounterBytes +
               chain * args.plan.nodes_per_chain * args.plan.node_pitch +
               column * sizeof(Node<Value>)),
        node_pitch_(args.plan.node_pitch),
        partials_(partials + column),
        width_(args.plan.width),
        readers_(min(static_cast<int>(args.width.divide(kScanThreads).quotient), kMaxReaders)),
        group_(group),
        tile_(tile),
        last_tile_(args.tiles_per_span.value - 1) {}

  /// Posts `total`, the tile's own sum, and returns the sum of the tiles before it.
  __device__ Value exchange(Value total) const {
    Value before = Op::identity();
    int level = 0;
    // A node is posted before anything above it is awaited, or nodes would wait for one another.
    for (;; ++level) {
      if (group_ == 0 && tile_ != last_tile_)
        node(level, index(level)).post(Op::combine(before, total));
      if (index(level) % kFanOut != kFanOut - 1) break;
      before = Op::combine(elder_siblings(level, 1), before);
    }
    const int levels = (32 - __clz(static_cast<int>(index(level))) + kFanOutBits - 1) / kFanOutBits;
    return levels == 0 ? before : Op::combine(elder_siblings(level, levels), before);
  }

 private:
  __device__ uint32_t index(int level) const { return tile_ >> (level * kFanOutBits); }

  __device__ Node<Value>& node(int level, uint32_t index) const {
#pragma unroll 1
    for (int below = 0; below < level; ++below) index += last_tile_ >> (below * kFanOutBits);
    return *reinterpret_cast<Node<Value>*>(nodes_ + int64_t{index} * node_pitch_);
  }

  /// The sum of the nodes left of the tile's ancestors on `levels` levels from `lowest` up.
  __device__ Value elder_siblings(int lowest, int levels) const {
    if (group_ < readers_) {
      // Seats run over the levels from the top, so they are in the order of the scan.
      const int seats = levels * kFanOut;
      const int share = (seats + readers_ - 1) / readers_;
      const int end = min((group_ + 1) * share, seats);
      Value sum = Op::identity();
#pragma unroll 1
      for (int first = group_ * share; first < end; first += kBatch) {
        Node<Value>* sources[kBatch];
#pragma unroll
        for (int b = 0; b < kBatch; ++b)
          sources[b] = first + b < end ? sibling(lowest + levels - 1, first + b) : nullptr;
        sum = Op::combine(sum, await_sum(sources));
      }
      partials_[group_ * width_] = sum;
    }
    __syncthreads();
    Value sum = Op::identity();
#pragma unroll 4
    for (int reader = 0; reader < readers_; ++reader)
      sum = Op::combine(sum, partials_[reader * width_]);
    __syncthreads();
    return sum;
  }

  /// Skips the sources that are null. Those that are not ready are asked for again all at once.
  __device__ Value await_sum(Node<Value>* const (&sources)[kBatch]) const {
    Node<Value> copies[kBatch];
    while (true) {
      bool ready = true;
#pragma unroll
      for (int b = 0; b < kBatch; ++b) {
        if (sources[b] && !copies[b].ready()) copies[b] = sources[b]->peek();
      }
#pragma unroll
      for (int b = 0; b < kBatch; ++b) ready &= !sources[b] || copies[b].ready();
      if (ready) break;
      __nanosleep(kPollNanoseconds);
    }
    Value sum = Op::identity();
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      if (sources[b]) sum = Op::combine(sum, copies[b].value());
    }
    return sum;
  }

  __device__ Node<Value>* sibling(int top, uint32_t seat) const {
    const int level = top - static_cast<int>(seat / kFanOut);
    const uint32_t rank = index(level) % kFanOut;
    return seat % kFanOut < rank ? &node(level, index(level) - rank + seat % kFanOut) : nullptr;
  }

  char* nodes_;
  int node_pitch_;
  Value* partials_;
  int width_;
  int readers_;
  int group_;
  uint32_t tile_;
  uint32_t last_tile_;
};

}  // namespace hotops::ops::scan::cuda
