// The scan kernel, for every shape. A block brings a tile into shared memory, scans it there, and
// writes it out. For dense operands both ways are coalesced, whatever the shape of the lines.
//
// In the tile, thread (group, column) owns a run of consecutive rows of one column. It sums its
// run, the block scans those sums down each column, and the thread goes through its run again to
// write the prefixes. Direction is the sign of a stride.
#pragma once

#include <cstdint>

#include "ops/scan/cuda/arguments.cuh"
#include "ops/scan/cuda/look_back.cuh"
#include "ops/scan/cuda/staging.cuh"

namespace hotops::ops::scan::cuda {

template <class Policy>
class TileScan {
  using Op = typename Policy::Op;
  using Value = typename Op::Value;
  using Staged = typename Policy::Staged;
  static constexpr int kRun = run_length(sizeof(Staged));
  /// Rows that are read before any is written: the compiler cannot tell that they do not overlap.
  static constexpr int kBatch = kRun == 17 ? 6 : 11;
  static constexpr int kNever = INT32_MAX;

 public:
  /// One value per thread, twice over: a step reads one side and writes the other.
  using Exchange = Value[2][kScanThreads];

  __device__ TileScan(const Tile& tile, Staged* staged, Exchange& exchange)
      : args_(tile.args), tile_(tile), staged_(staged), exchange_(exchange) {}

  /// For tiles of whole short lines: a thread sums a line from end to end.
  __device__ void scan_columns() const {
    const int length = static_cast<int>(args_.length.value);
    const int lines = static_cast<int>(args_.length.divide(tile_.rows).quotient) * args_.plan.width;
    for (int line = threadIdx.x; line < lines; line += kScanThreads) {
      const auto [stack, column] = args_.width.divide(line);
      Staged* element = staged_ + tile_.at(stack * length) + column;
      Value sum = Op::identity();
      int left = length;
      for (; left >= kBatch; left -= kBatch) scan_rows<kBatch>(element, sum);
#pragma unroll 1
      for (; left > 0; --left) scan_rows<1>(element, sum);
    }
    finish();
  }

  /// For tile `number` of a span that is owned or chained. `carry` is the sum of this thread's
  /// column so far; an owned tile updates it.
  template <bool kRestarts>
  __device__ void scan_runs(int64_t chain, uint32_t number, Value& carry) const {
    const int width = args_.plan.width;
    const auto [group, column] = args_.width.divide(threadIdx.x);
    const int first_row = static_cast<int>(group) * kRun;
    const bool active = first_row < tile_.rows;
    // Mirroring the columns too keeps a reversed scan free of bank conflicts.
    Staged* const run =
        staged_ + tile_.at(first_row) + (args_.reverse ? width - 1 - column : column);

    // How many rows of their lines come before the run's first and last.
    int before_first = kNever;
    int before_last = kNever;
    if constexpr (kRestarts) {
      const uint32_t position = number * args_.plan.tile_rows + first_row;
      before_first = args_.length.divide(position).remainder;
      before_last = args_.length.divide(position + kRun - 1).remainder;
    }

    const Value total = active ? sum_run<kRestarts>(run, kRun - 1 - before_last) : Op::identity();
    const int side =
        scan_totals(total, min(before_last / kRun, static_cast<int>(group)), kRestarts);
    const Value* const sums = exchange_[side];
    Value* const spare = exchange_[side ^ 1];
    if (!kRestarts && args_.plan.regime == ScanRegime::kChained) {
      const Value tile_total = sums[(args_.plan.tile_rows / kRun - 1) * width + column];
      carry = LookBack<Op>(args_, chain, number, group, column, spare).exchange(tile_total);
    }

    if (active) {
      Value prefix = before_first > first_row ? carry : Op::identity();
      if (group > 0) prefix = Op::combine(prefix, sums[threadIdx.x - width]);
      const int restart =
          before_first == 0 ? 0 : static_cast<int>(args_.length.value) - before_first;
      const Value last = scan_run<kRestarts>(run, prefix, restart);
      if (first_row + kRun == args_.plan.tile_rows) spare[column] = last;
    }
    finish();
    carry = spare[column];
  }

 private:
  __device__ static void finish() {
    bulk::fence();
    __syncthreads();
  }

  /// The sum of a run from row `first` on.
  template <bool kRestarts>
  __device__ Value sum_run(const Staged* element, int first) const {
    Value sum = Op::identity();
#pragma unroll(kRun == 17 ? kRun : kBatch)
    for (int row = 0; row < kRun; ++row, element += tile_.step()) {
      const auto value = static_cast<Value>(*element);
      if (!kRestarts || row >= first) sum = Op::combine(sum, value);
    }
    return sum;
  }

  /// Scans the runs' totals down each column, four at a step, and returns the side that holds them.
  /// A run's line reaches back over `reach` earlier runs.
  __device__ int scan_totals(Value total, int reach, bool restarts) const {
    const int rows = restarts ? min(static_cast<int>(args_.length.value), args_.plan.tile_rows)
                              : args_.plan.tile_rows;
    for (int distance = 1, side = 0;; distance *= 4, side ^= 1) {
      Value* const mine = exchange_[side] + threadIdx.x;
      *mine = total;
      __syncthreads();
      if (distance * kRun >= rows) return side;
#pragma unroll
      for (int i = 1; i < 4; ++i) {
        if (i * distance <= reach)
          total = Op::combine(mine[-i * distance * args_.plan.width], total);
      }
    }
  }

  /// Replaces a run by its prefixes, and returns the last. A new line starts at row `restart`.
  template <bool kRestarts>
  __device__ Value scan_run(Staged* element, Value prefix, int restart) const {
    // Small elements gather in `sum`, where a large prefix cannot swallow them one by one.
    Value sum = Op::identity();
    const auto next = [&](Value value) {
      if constexpr (kRestarts) {
        if (restart == 0) {
          prefix = sum = Op::identity();
          restart = static_cast<int>(args_.length.value);
        }
        --restart;
      }
      return Op::combine(prefix, advance(sum, value));
    };
#pragma unroll 1
    for (int batch = 0; batch < kRun / kBatch; ++batch) replace_rows<kBatch>(element, next);
    if constexpr (kRun % kBatch != 0) replace_rows<kRun % kBatch>(element, next);
    return Op::combine(prefix, sum);
  }

  template <int kRows>
  __device__ void scan_rows(Staged*& element, Value& sum) const {
    replace_rows<kRows>(element, [&](Value value) { return advance(sum, value); });
  }

  template <int kRows, class Function>
  __device__ void replace_rows(Staged*& element, const Function& function) const {
    const int step = tile_.step();
    Staged values[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) values[row] = element[row * step];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      element[row * step] = static_cast<Staged>(function(static_cast<Value>(values[row])));
    }
    element += kRows * step;
  }

  /// Adds `value` to `sum`, and returns what the result holds in its place.
  __device__ Value advance(Value& sum, Value value) const {
    const Value before = sum;
    sum = Op::combine(sum, value);
    return args_.exclusive ? before : sum;
  }

  const ScanArguments& args_;
  const Tile& tile_;
  Staged* staged_;
  Exchange& exchange_;
};

/// Blocks are not started in order, so chained ones number themselves as they start.
__device__ inline uint32_t take_ticket(const ScanArguments& args) {
  __shared__ uint32_t ticket;
  if (threadIdx.x == 0)
    ticket = atomicAdd(reinterpret_cast<uint32_t*>(args.scratch), 1U) + 1;  // From -1.
  __syncthreads();
  return ticket;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 750
inline constexpr int kResidentBlocks = 1024 / kScanThreads;  // All that a Turing SM holds.
#else
inline constexpr int kResidentBlocks = kScanBlocksPerSm;
#endif

template <class Policy>
__global__ void __launch_bounds__(kScanThreads, kResidentBlocks)
    scan_kernel(const __grid_constant__ ScanArguments args) {
  extern __shared__ __align__(128) char tile_memory[];
  __shared__ typename TileScan<Policy>::Exchange exchange;
  __shared__ bulk::Loads loads;
  if (threadIdx.x == 0) loads.initialize();

  const bool chained = args.plan.regime == ScanRegime::kChained;
  // Strips vary fastest, so that blocks which run together read neighbouring memory.
  auto [span, strip] = args.strips.divide(chained ? take_ticket(args) : blockIdx.x);
  uint32_t number = 0;
  if (chained) {
    const auto [line, tile] = args.tiles_per_span.divide(span);
    span = line;
    number = tile;
  }

  for (auto carry = Policy::Op::identity();; ++number) {
    const Tile tile(args, span, strip, number);
    if (tile.rows == 0) return;  // The last span may be short.
    const Staging<Policy> staging(tile, tile_memory);
    staging.load(loads);
    const TileScan<Policy> scan(tile, staging.staged(), exchange);
    if (args.plan.regime == ScanRegime::kColumns) {
      scan.scan_columns();
    } else if (args.restarts) {
      scan.template scan_runs<true>(0, number, carry);
    } else {
      scan.template scan_runs<false>(span * args.plan.strips + strip, number, carry);
    }
    staging.store();
    if (chained || number + 1 == args.tiles_per_span.value) return;
    bulk::fence();
    __syncthreads();
  }
}

}  // namespace hotops::ops::scan::cuda
