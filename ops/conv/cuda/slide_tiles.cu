// Sliding windows over contiguous planes. slide_plan.h has the words.
//
// A run of bands is one run of memory in x and one in y, whether it is part of a large plane or a
// hundred small ones. So a block copies its run of x into shared memory in aligned packs, with no
// arithmetic on rows. Each thread then keeps a tile of results in registers, and reads each input
// of that tile once: 2.5 reads for the 25 taps of a 5 x 5 window. The results go back through the
// same shared memory, and leave in aligned packs too. An SM's other blocks hide the waits.
//
// A window in three dims is a stack of flat ones. The block takes them in turn, each from the same
// run of x moved by whole planes, while the results stay in registers.
#include <cuda_pipeline_primitives.h>

#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/warp.cuh"
#include "ops/common/integers.h"
#include "ops/conv/cuda/slide.cuh"
#include "ops/conv/cuda/slide.h"
#include "ops/conv/cuda/terms.cuh"

namespace hotops::ops::conv::cuda {
namespace {

struct TileArguments {
  Problem problem;
  TilePlan plan;
  Extent depth, height, width;
  uint32_t all_bands;
  int64_t all_inputs;
  Divisor<uint32_t> strips, bands, layers, channels, weights;
};

/// A run of floats in global memory, and its place in shared memory, where it is aligned alike.
/// It has whole packs from `head` to `tail`, and up to three floats on either side.
struct StagedRun {
  float* staged;
  int count, head, tail;

  __device__ StagedRun(const float* global, int floats, float* shared) : count(floats) {
    const auto lead = static_cast<int>(reinterpret_cast<uintptr_t>(global) / sizeof(float) % 4);
    staged = shared + lead;
    head = min(-lead & 3, count);
    tail = head + ((count - head) & ~3);
  }

  /// Shares the run out among the block's threads.
  template <class Use>
  __device__ void for_packs(const Use& use) const {
#pragma unroll 4
    for (int i = head + 4 * threadIdx.x; i < tail; i += 4 * blockDim.x) use(i);
  }

  template <class Use>
  __device__ void for_ends(const Use& use) const {
    const int thread = static_cast<int>(threadIdx.x);
    const int i = thread < head ? thread : tail + thread - head;
    if (i < count) use(i);
  }
};

/// `first` is the tile's first input, if the padding were there. Bits of `rows` and `columns` say
/// which inputs are.
template <class Reduce, int kTaps, int kStride, int kRows, int kColumns>
__device__ void reduce_tile(const float* first, int pitch, unsigned rows, unsigned columns,
                            const float* own_weights, float (&totals)[kRows][kColumns]) {
  float weights[kTaps * kTaps] = {};
  if constexpr (Reduce::kHasWeights) {
#pragma unroll
    for (int tap = 0; tap < kTaps * kTaps; ++tap) weights[tap] = own_weights[tap];
  }
#pragma unroll
  for (int row = 0; row < (kRows - 1) * kStride + kTaps; ++row) {
    constexpr int kSpan = (kColumns - 1) * kStride + kTaps;
    const unsigned inside = rows >> row & 1 ? columns : 0;
    float x[kSpan];
#pragma unroll
    for (int i = 0; i < kSpan; ++i)
      x[i] = inside >> i & 1 ? first[row * pitch + i] : Reduce::kNeutral;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int down = row - r * kStride;
      if (down < 0 || down >= kTaps) continue;
#pragma unroll
      for (int i = 0; i < kTaps * kColumns; ++i) {
        const int across = i / kColumns, c = i % kColumns;
        totals[r][c] =
            Reduce::step(totals[r][c], x[c * kStride + across], weights[down * kTaps + across]);
      }
    }
  }
}

/// The same for a window of any size, and a tile of one column. It takes a column of the window at
/// a time, in pieces whose inputs serve all the tile's rows.
template <int kRows>
__device__ void sum_any_taps(const float* first, const Extent& height, int top, const Extent& width,
                             int left, const float* weights, float (&totals)[kRows][1]) {
  constexpr int kPiece = 8;
  for (int across = 0; across < width.taps; ++across) {
    if (!width.has_input(left + across * width.dilation)) continue;
    for (int down = 0; down < height.taps; down += kPiece) {
      const float* const column = first + down * width.inputs + across * width.dilation;
      const unsigned inside = height.inputs_from(top + down);
      const auto input = [&](int i) { return inside >> i & 1 ? column[i * width.inputs] : 0; };
      float x[kRows + kPiece - 1];
#pragma unroll
      for (int i = 0; i < kRows - 1; ++i) x[i] = input(i);
#pragma unroll
      for (int tap = 0; tap < kPiece; ++tap) {
        if (down + tap >= height.taps) break;
        x[kRows - 1 + tap] = input(kRows - 1 + tap);
        const float weight = weights[(down + tap) * width.taps + across];
#pragma unroll
        for (int r = 0; r < kRows; ++r) totals[r][0] = fmaf(x[r + tap], weight, totals[r][0]);
      }
    }
  }
}

/// Writes the run of y that starts at `offset`, with the rest of the epilogue.
template <class Activate>
__device__ void write_run(const StagedRun& run, const Problem& problem, int offset,
                          const Activate& activate) {
  float* const y = problem.y + offset;
  const float* const residual = problem.residual;
  run.for_packs([&](int i) {
    float4 v = *reinterpret_cast<const float4*>(run.staged + i);
    if (residual) {
      const float4 more = __ldg(reinterpret_cast<const float4*>(residual + offset + i));
      v = {v.x + more.x, v.y + more.y, v.z + more.z, v.w + more.w};
    }
    *reinterpret_cast<float4*>(y + i) = {activate(v.x), activate(v.y), activate(v.z),
                                         activate(v.w)};
  });
  run.for_ends([&](int i) {
    y[i] = activate(residual ? run.staged[i] + residual[offset + i] : run.staged[i]);
  });
}

template <class Reduce, int kTaps, int kStride, int kRows, int kColumns, bool kDeep>
__global__ void __launch_bounds__(kMostTileThreads)
    slide_tiles(const __grid_constant__ TileArguments args) {
  extern __shared__ float4 shared_packs[];
  float* const shared = reinterpret_cast<float*>(shared_packs);
  const Problem& problem = args.problem;
  const Extent &height = args.height, &width = args.width;

  // Planes count from the block's first.
  const uint32_t begin = blockIdx.x * args.plan.block_bands;
  const uint32_t last = min(begin + args.plan.block_bands, args.all_bands) - 1;
  const auto [first_plane, first_band] = args.bands.divide(begin);
  struct Band {
    int plane, row;
  };
  const auto band_at = [&, base = first_plane](uint32_t index) {
    const auto [plane, band] = args.bands.divide(index);
    return Band{static_cast<int>(plane - base), static_cast<int>(band) * kRows};
  };
  const auto top_of = [&](int row) { return row * kStride - height.padding; };
  const auto clamped = [&](int row) { return min(max(row, 0), height.inputs); };
  const int first_row = static_cast<int>(first_band) * kRows;
  const int first_input = clamped(top_of(first_row));
  const Band end = band_at(last);

  const int64_t run_start = (int64_t{first_plane} * height.inputs + first_input) * width.inputs;
  const int end_input = clamped(top_of(end.row + kRows - 1) + height.taps);
  const int run_floats = (end.plane * height.inputs + end_input - first_input) * width.inputs;

  const auto [bands_before, strip] = args.strips.divide(threadIdx.x);
  const Band own = band_at(min(begin + bands_before, last));
  const int column = static_cast<int>(strip) * kColumns;
  const int top = top_of(own.row), left = column * width.stride - width.padding;
  float* const weights = shared + args.plan.staged_floats;
  const int taps = height.taps * width.taps;
  const auto channel_of = [&, base = first_plane](int plane) {
    const uint32_t volume = kDeep ? args.layers.divide(base + plane).quotient : base + plane;
    return args.channels.divide(volume).remainder;
  };
  Folded terms{};
  float totals[kRows][kColumns];
#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) totals[i / kColumns][i % kColumns] = Reduce::kNeutral;

#pragma unroll 1
  for (int depth_tap = 0; depth_tap < (kDeep ? args.depth.taps : 1); ++depth_tap) {
    const int plane_shift = kDeep ? depth_tap * args.depth.dilation - args.depth.padding : 0;
    // What a moved run has outside x is padding, which no thread reads.
    const int64_t start = run_start + int64_t{plane_shift} * height.inputs * width.inputs;
    const auto inside = [&](int64_t index) {
      return static_cast<int>(min(max(index - start, int64_t{0}), int64_t{run_floats}));
    };
    const int skipped = kDeep ? inside(0) : 0;
    const float* const x = problem.x + (start + skipped);
    const StagedRun in(x, (kDeep ? inside(args.all_inputs) : run_floats) - skipped, shared);
    in.for_packs([&](int i) { __pipeline_memcpy_async(in.staged + i, x + i, sizeof(float4)); });
    in.for_ends([&](int i) { __pipeline_memcpy_async(in.staged + i, x + i, sizeof(float)); });
    if constexpr (Reduce::kHasWeights) {
      const uint32_t channel = channel_of(0);
      for (int i = threadIdx.x; i < (end.plane + 1) * taps; i += blockDim.x) {
        uint32_t from;
        if constexpr (kDeep) {
          constexpr int kFlat = kTaps * kTaps;
          from = (channel_of(i / kFlat) * args.depth.taps + depth_tap) * kFlat + i % kFlat;
        } else {
          from = args.weights.divide(channel * taps + i).remainder;
        }
        __pipeline_memcpy_async(weights + i, problem.weight + from, sizeof(float));
      }
      if (depth_tap == 0) terms = fold(problem.terms, channel_of(own.plane));
    }
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();

    const float* const corner =
        in.staged - skipped + (own.plane * height.inputs + top - first_input) * width.inputs + left;
    // Which of its channel's planes the thread's results lie in.
    const auto layer = static_cast<int>(args.layers.divide(first_plane + own.plane).remainder);
    if constexpr (kTaps == kAnyTaps) {
      sum_any_taps(corner, height, top, width, left, weights + own.plane * taps, totals);
    } else if (!kDeep || args.depth.has_input(layer + plane_shift)) {
      reduce_tile<Reduce, kTaps, kStride>(corner, width.inputs, height.inputs_from(top),
                                          width.inputs_from(left), weights + own.plane * taps,
                                          totals);
    }
    __syncthreads();
  }

  const int offset = (static_cast<int>(first_plane) * height.outputs + first_row) * width.outputs;
  const int end_row = min(end.row + kRows, height.outputs);
  const StagedRun out(problem.y + offset,
                      (end.plane * height.outputs + end_row - first_row) * width.outputs, shared);
  float* const tile =
      out.staged + (own.plane * height.outputs + own.row - first_row) * width.outputs + column;
  const int columns = begin + bands_before <= last ? width.outputs - column : 0;
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (own.row + r >= height.outputs) break;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float value = Reduce::kHasWeights ? terms(totals[r][c]) : totals[r][c];
      if (c < columns) tile[r * width.outputs + c] = value;
    }
  }
  __syncthreads();

  const auto write = [&](const auto& activate) { write_run(out, problem, offset, activate); };
  if constexpr (Reduce::kHasWeights) {
    with_nonlinearity(problem.activation, write);
  } else {
    write([](float value) { return value; });
  }
}

}  // namespace

cudaError_t slide(const Problem& problem, const TilePlan& plan, cudaStream_t stream) {
  const Axis& depth = problem.axes[0];
  const int64_t planes = problem.batch * problem.groups * depth.inputs;
  const TileArguments args{problem,
                           plan,
                           Extent(depth),
                           Extent(plan.height),
                           Extent(plan.width),
                           static_cast<uint32_t>(planes * plan.bands),
                           planes * plan.height.inputs * plan.width.inputs,
                           Divisor<uint32_t>(plan.strips),
                           Divisor<uint32_t>(plan.bands),
                           Divisor<uint32_t>(depth.inputs),
                           Divisor<uint32_t>(problem.groups),
                           Divisor<uint32_t>(problem.groups * problem.taps())};
  const int64_t blocks = ceil_div(args.all_bands, plan.block_bands);
  const int64_t threads = round_up(int64_t{plan.block_bands} * plan.strips, kWarpSize);
  return with_kernel<kTileKernels.size()>(plan.kernel, [&](auto index) {
    constexpr TileKernel kKernel = kTileKernels[decltype(index)::value];
    constexpr Window kWindow = kKernel.window;
    const auto kernel = slide_tiles<ReductionFor<kWindow.kind>, kWindow.taps, kWindow.stride,
                                    kKernel.rows, kKernel.columns, kWindow.is_deep>;
    kernel<<<blocks, threads, plan.shared_bytes(), stream>>>(args);
  });
}

}  // namespace hotops::ops::conv::cuda
