// A norm's backward pass. With g = grad * weight and y the normalized row,
//
//   x_grad = (g - mean(g) - y * mean(g * y)) / deviation,   without mean(g) for an RMS norm.
//
// A block on each SM works through the rows, a team to a row. A thread meets the same columns in
// all its rows, so it adds up their weight's and bias's gradients in registers. The blocks' sums
// are then added in a fixed order, with no atomics. For rows too wide for a block, a first kernel
// finds each row's means, and the main one takes a *segment* of the columns to a block.

#include "ops/norm/cuda/norm.h"

#include "ops/norm/cuda/statistics.cuh"
#include "ops/norm/cuda/team.cuh"

namespace hotops::ops::norm::cuda {
namespace {

/// A thread has two sums for each of its columns, and these many columns leave it 128 registers.
constexpr int kThreads = 512;
constexpr int kColumnsPerThread = 16;
constexpr int kSegment = kThreads * kColumnsPerThread;

template <class T, bool kRagged>
using ShareOf = Share<T, kColumnsPerThread / kPackSize<T>, kRagged>;

/// All that an item's gradient needs to know of the rest of its row.
struct Summary {
  __device__ float x_grad(float g, float y) const {
    return fmaf(-y, mean_of_product, g - mean) * statistics.inverse_deviation;
  }

  Statistics statistics;
  float mean;  ///< Of g.
  float mean_of_product;
};

template <class T>
struct Arguments {
  Moments moments;
  uint32_t rows;
  Rows<T> x;
  Rows<T> grad;
  Rows<T> sum_grad;
  const T* weight;
  T* x_grad;
  float* partials;     ///< (weight or bias, block, column). Null if neither gradient is wanted.
  Summary* summaries;  ///< Only for rows in segments.
};

/// A thread's items of one row or segment.
template <class S>
struct Loaded {
  __device__ Loaded(const Arguments<typename S::Item>& args, const S& share, uint32_t row)
      : share(share), x(share.load(args.x[row])), grad(share.load(args.grad[row])) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) g[i] = grad[i];
    if (args.weight) share.for_each_with(args.weight, [&](int i, float weight) { g[i] *= weight; });
  }

  S share;
  S::Items x;
  S::Items grad;
  float g[S::kItems];
};

/// `pass` calls its argument with each Loaded of the row.
template <class Team, class Pass>
__device__ Summary summarize(const Moments& moments, Team& team, const Pass& pass) {
  const float pivot = moments.pivot(team, [&](const auto& function) {
    pass([&](const auto& in) { in.share.for_each([&](int i) { function(in.x[i]); }); });
  });
  float sums[4] = {};
  pass([&](const auto& in) {
    float parts[4] = {};
    in.share.for_each([&](int i) {
      const float distance = in.x[i] - pivot;
      parts[0] += distance;
      parts[1] = fmaf(distance, distance, parts[1]);
      parts[2] += in.g[i];
      parts[3] = fmaf(distance, in.g[i], parts[3]);
    });
    for (int i = 0; i < 4; ++i) sums[i] += parts[i];
  });
  team.add_up(sums);
  const Statistics statistics = moments.statistics(pivot, sums[0], sums[1]);
  const float products = moments.is_centered ? fmaf(-statistics.offset, sums[2], sums[3]) : sums[3];
  return {statistics, moments.is_centered ? sums[2] * moments.inverse_width : 0,
          products * statistics.inverse_deviation * moments.inverse_width};
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    summary_kernel(const __grid_constant__ Arguments<T> args) {
  using S = ShareOf<T, true>;
  const uint32_t row = blockIdx.x;
  const int width = args.moments.width;
  Team</*kManyLarge=*/false> team;
  const Summary summary = summarize(args.moments, team, [&](const auto& function) {
    for (int first = 0; first < width; first += kSegment) {
      const S share(threadIdx.x, kThreads, int64_t{row} * width, first,
                    min(first + kSegment, width));
      function(Loaded<S>(args, share, row));
    }
  });
  if (threadIdx.x == 0) args.summaries[row] = summary;
}

/// Adds up the teams' sums for `count` columns from `first` on.
template <class S>
__device__ void write_partials(const S& share, const float (&sums)[S::kItems], int first, int count,
                               float* partials) {
  __shared__ float of_teams[kThreads * (kColumnsPerThread + 2)];
  __syncthreads();
  share.for_each_column(
      [&](int i, int column) { of_teams[threadIdx.y * count + column - first] = sums[i]; });
  __syncthreads();
  for (int c = threadIdx.y * blockDim.x + threadIdx.x; c < count; c += blockDim.x * blockDim.y) {
    float total = 0;
    for (int team = 0; team < blockDim.y; ++team) total += of_teams[team * count + c];
    partials[first + c] = total;
  }
}

/// The grid is segments by blocks.
template <class S>
__global__ void __launch_bounds__(kThreads, 1)
    gradient_kernel(const __grid_constant__ Arguments<typename S::Item> args) {
  const int width = args.moments.width;
  const int first = blockIdx.x * kSegment;
  const int end = args.summaries ? min(first + kSegment, width) : width;
  const uint32_t step = gridDim.y * blockDim.y;
  const uint32_t first_row = blockIdx.y * blockDim.y + threadIdx.y;
  const S columns(threadIdx.x, blockDim.x, int64_t{first_row} * width, first, end);
  Team</*kManyLarge=*/true> team;
  float weight_sums[S::kItems] = {};
  float bias_sums[S::kItems] = {};

  for (uint32_t own_row = first_row; __any_sync(kAllLanes, own_row < args.rows); own_row += step) {
    const uint32_t row = min(own_row, args.rows - 1);
    S share = columns;
    if (own_row != row) share.clear();
    // The registers have no room for the next row, but memory should not wait for this one's sums.
    if (own_row + step < args.rows) {
      share.prefetch(args.x[row + step]);
      share.prefetch(args.grad[row + step]);
    }
    if (args.sum_grad) share.prefetch(args.sum_grad[row]);
    const Loaded<S> in(args, share, row);
    const Summary summary =
        args.summaries ? args.summaries[row]
                       : summarize(args.moments, team, [&](const auto& function) { function(in); });
    float x_grad[S::kItems] = {};
    share.for_each([&](int i) {
      const float y = summary.statistics.normalized(in.x[i]);
      weight_sums[i] = fmaf(in.grad[i], y, weight_sums[i]);
      bias_sums[i] += in.grad[i];
      x_grad[i] = summary.x_grad(in.g[i], y);
    });
    if (!args.x_grad) continue;
    if (args.sum_grad) {
      const auto further = share.load(args.sum_grad[row]);
#pragma unroll
      for (int i = 0; i < S::kItems; ++i) x_grad[i] += further[i];
    }
    share.store(args.x_grad + int64_t{row} * width, S::rounded([&](int i) { return x_grad[i]; }));
  }

  if (!args.partials) return;
  float* const partials = args.partials + int64_t{blockIdx.y} * width;
  write_partials(columns, weight_sums, first, end - first, partials);
  write_partials(columns, bias_sums, first, end - first, partials + int64_t{gridDim.y} * width);
}

constexpr int kTotalWarps = 16;

/// A block has 32 columns of the weight or, for blockIdx.y = 1, of the bias.
template <class T>
__global__ void __launch_bounds__(kTotalWarps* kWarpSize)
    total_kernel(const float* partials, int blocks, int width, T* weight_grad, T* bias_grad) {
  __shared__ float of_warps[kTotalWarps][kWarpSize];
  T* const result = blockIdx.y == 0 ? weight_grad : bias_grad;
  if (!result) return;
  const int column = blockIdx.x * kWarpSize + threadIdx.x;
  float total = 0;
#pragma unroll 8
  for (int block = threadIdx.y; block < blocks && column < width; block += kTotalWarps)
    total += partials[(int64_t{blockIdx.y} * blocks + block) * width + column];
  of_warps[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || column >= width) return;
  for (int warp = 1; warp < kTotalWarps; ++warp) total += of_warps[warp][threadIdx.x];
  result[column] = static_cast<T>(total);
}

template <class T>
struct Plan {
  Plan(const Backward& p, const Gpu& gpu) {
    constexpr int kSize = kPackSize<T>;
    is_ragged = p.width % kSize != 0 || !Rows<T>(p.x).are_aligned() ||
                !Rows<T>(p.grad).are_aligned() || !Rows<T>(p.sum_grad).are_aligned() ||
                !is_aligned(p.weight, kPackBytes);
    const int64_t needed = team_size(p.width / kSize, kColumnsPerThread / kSize, is_ragged);
    segments = needed > kThreads ? ceil_div(p.width, kSegment) : 1;
    threads = static_cast<int>(std::min<int64_t>(needed, kThreads));
    teams = kThreads / threads;
    // Ragged rows start alike, and so give a thread the same columns, only kSize rows apart.
    const int64_t multiple = p.width % kSize != 0 && teams % kSize != 0 ? kSize : 1;
    const int64_t fitting = std::max<int64_t>(gpu.sm_count / segments / multiple, 1) * multiple;
    blocks = static_cast<int>(std::min(ceil_div(p.rows, teams), fitting));
    partial_bytes = p.weight_grad || p.bias_grad ? 2 * blocks * p.width * sizeof(float) : 0;
    scratch_bytes = partial_bytes + (segments > 1 ? p.rows * sizeof(Summary) : 0);
  }

  bool is_ragged;
  int64_t segments;
  int threads;
  int teams;
  int blocks;
  int64_t partial_bytes;
  int64_t scratch_bytes;
};

template <class T>
cudaError_t launch(const Backward& p, const Plan<T>& plan, char* scratch, cudaStream_t stream) {
  const Arguments<T> args{
      Moments(p),
      static_cast<uint32_t>(p.rows),
      Rows<T>(p.x),
      Rows<T>(p.grad),
      Rows<T>(p.sum_grad),
      static_cast<const T*>(p.weight),
      static_cast<T*>(p.x_grad),
      plan.partial_bytes > 0 ? reinterpret_cast<float*>(scratch) : nullptr,
      plan.segments > 1 ? reinterpret_cast<Summary*>(scratch + plan.partial_bytes) : nullptr};
  if (args.summaries) summary_kernel<<<p.rows, kThreads, 0, stream>>>(args);
  const auto kernel =
      plan.is_ragged ? gradient_kernel<ShareOf<T, true>> : gradient_kernel<ShareOf<T, false>>;
  kernel<<<dim3(plan.segments, plan.blocks), dim3(plan.threads, plan.teams), 0, stream>>>(args);
  if (args.partials) {
    total_kernel<<<dim3(ceil_div(p.width, kWarpSize), 2), dim3(kWarpSize, kTotalWarps), 0,
                   stream>>>(args.partials, plan.blocks, args.moments.width,
                             static_cast<T*>(p.weight_grad), static_cast<T*>(p.bias_grad));
  }
  return cudaGetLastError();
}

}  // namespace

int64_t scratch_bytes(const Backward& problem, const Gpu& gpu) {
  return with_float_type(problem.x.dtype,
                         [&]<class T>(T) { return Plan<T>(problem, gpu).scratch_bytes; });
}

cudaError_t backward(const Backward& problem, const Gpu& gpu, void* scratch, cudaStream_t stream) {
  return with_float_type(problem.x.dtype, [&]<class T>(T) {
    return launch(problem, Plan<T>(problem, gpu), static_cast<char*>(scratch), stream);
  });
}

}  // namespace hotops::ops::norm::cuda
