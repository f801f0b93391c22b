// A norm's forward pass. A team holds a row in its registers, so memory is read and written once.
// A row too wide for the largest team passes through it in *segments*, once for each pass.

#include "ops/norm/cuda/norm.h"

#include "ops/norm/cuda/statistics.cuh"
#include "ops/norm/cuda/team.cuh"

namespace hotops::ops::norm::cuda {
namespace {

constexpr int kLargestTeam = 1024;
constexpr int kSmallTeamsThreads = 128;
/// Packs for each thread. Four keep the memory busy; a narrow row has too few for that.
constexpr int kMany = 4;
constexpr int kFew = 2;

template <class T>
struct Arguments {
  Moments moments;
  uint32_t rows;
  Rows<T> x;
  Rows<T> residual;
  const T* weight;
  const T* bias;
  T* result;
  T* sum;
};

template <class S, bool kSegments>
__global__ void __launch_bounds__(kLargestTeam)
    norm_kernel(const __grid_constant__ Arguments<typename S::Item> args) {
  using Items = S::Items;
  const uint32_t own_row = blockIdx.x * blockDim.y + threadIdx.y;
  const uint32_t row = min(own_row, args.rows - 1);
  const int width = args.moments.width;
  const int64_t start = int64_t{row} * width;

  const auto load = [&](const S& share, bool stores_sum) {
    const Items x = share.load(args.x[row]);
    if (!args.residual) return x;
    const Items residual = share.load(args.residual[row]);
    const Items sum = S::rounded([&](int i) { return x[i] + residual[i]; });
    if (stores_sum && args.sum) share.store(args.sum + start, sum);
    return sum;
  };
  S whole(threadIdx.x, blockDim.x, start, 0, width);
  if (own_row != row) whole.clear();
  const Items held = kSegments ? Items{} : load(whole, /*stores_sum=*/true);
  const auto pass = [&](bool is_last, const auto& function) {
    if constexpr (kSegments) {
      constexpr int kSegment = kLargestTeam * S::kColumnsPerThread;
      for (int first = 0; first < width; first += kSegment) {
        const S share(threadIdx.x, kLargestTeam, start, first, min(first + kSegment, width));
        function(share, load(share, is_last));
      }
    } else {
      function(whole, held);
    }
  };
  const auto for_each = [&](const auto& function) {
    pass(false,
         [&](const S& share, const Items& x) { share.for_each([&](int i) { function(x[i]); }); });
  };

  Team</*kManyLarge=*/false> team;
  const float pivot = args.moments.pivot(team, for_each);
  float sums[2] = {};
  pass(false, [&](const S& share, const Items& x) {
    float parts[2] = {};
    share.for_each([&](int i) {
      const float distance = x[i] - pivot;
      parts[0] += distance;
      parts[1] = fmaf(distance, distance, parts[1]);
    });
    for (int i = 0; i < 2; ++i) sums[i] += parts[i];
  });
  team.add_up(sums);
  const Statistics statistics = args.moments.statistics(pivot, sums[0], sums[1]);

  pass(true, [&](const S& share, const Items& x) {
    float y[S::kItems];
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) y[i] = statistics.normalized(x[i]);
    if (args.weight) share.for_each_with(args.weight, [&](int i, float weight) { y[i] *= weight; });
    if (args.bias) share.for_each_with(args.bias, [&](int i, float bias) { y[i] += bias; });
    share.store(args.result + start, S::rounded([&](int i) { return y[i]; }));
  });
}

template <class T>
cudaError_t launch(const Forward& p, cudaStream_t stream) {
  const Arguments<T> args{Moments(p),
                          static_cast<uint32_t>(p.rows),
                          Rows<T>(p.x),
                          Rows<T>(p.residual),
                          static_cast<const T*>(p.weight),
                          static_cast<const T*>(p.bias),
                          static_cast<T*>(p.result),
                          static_cast<T*>(p.sum)};
  const bool is_ragged = p.width % kPackSize<T> != 0 || !args.x.are_aligned() ||
                         !args.residual.are_aligned() || !is_aligned(p.weight, kPackBytes) ||
                         !is_aligned(p.bias, kPackBytes);
  const int64_t packs = p.width / kPackSize<T>;
  const bool has_few = packs <= kFew * kFewestRaggedThreads;
  const int64_t needed = team_size(packs, has_few ? kFew : kMany, is_ragged);
  const auto kernel = needed > kLargestTeam ? norm_kernel<Share<T, kFew, true>, true>
                      : is_ragged           ? has_few ? norm_kernel<Share<T, kFew, true>, false>
                                                      : norm_kernel<Share<T, kMany, true>, false>
                      : has_few             ? norm_kernel<Share<T, kFew, false>, false>
                                            : norm_kernel<Share<T, kMany, false>, false>;
  const auto threads = static_cast<int>(std::min<int64_t>(needed, kLargestTeam));
  const int teams = threads > kWarpSize ? 1 : kSmallTeamsThreads / threads;
  kernel<<<ceil_div(p.rows, teams), dim3(threads, teams), 0, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace

cudaError_t forward(const Forward& problem, const Gpu& /*gpu*/, cudaStream_t stream) {
  return with_float_type(problem.x.dtype, [&]<class T>(T) { return launch<T>(problem, stream); });
}

}  // namespace hotops::ops::norm::cuda
