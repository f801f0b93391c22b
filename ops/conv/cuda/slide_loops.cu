// Sliding windows of any shape, over x with any strides.
//
// A thread loops over the taps for a few results in one row, which share each weight and the tests
// of the outer dims. Those results lie far apart, and neighbouring threads have neighbours in y's
// memory, so a warp's loads and stores are coalesced in either layout. L1 serves the inputs that
// windows share.
#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/registers.cuh"
#include "ops/common/integers.h"
#include "ops/conv/cuda/slide.cuh"
#include "ops/conv/cuda/slide.h"
#include "ops/conv/cuda/terms.cuh"

namespace hotops::ops::conv::cuda {
namespace {

constexpr int kLoopThreads = 128;

/// A row of x. An address takes one instruction, where the compiler would work each out from the
/// tensor's start, in eight.
class Row {
 public:
  __device__ Row(const float* first, int pitch) : first_(first), bytes_(4 * pitch) { pin(first_); }

  __device__ float operator[](int index) const {
    const float* address;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(bytes_), "l"(first_));
    return __ldg(address);
  }

 private:
  const float* first_;
  int bytes_;
};

/// Threads count through the inner channels first, and then in this order.
struct LoopArguments {
  Problem problem;
  Extent depth, height, width;
  uint32_t threads;
  Divisor<uint32_t> inner_channels;  ///< All if y is channels-last, and else 1.
  Divisor<uint32_t> spacing;         ///< The threads that share a row.
  Divisor<uint32_t> rows, layers, outer_channels;
};

template <class Reduce, int kResults>
__global__ void __launch_bounds__(kLoopThreads)
    slide_loops(const __grid_constant__ LoopArguments args) {
  const Problem& problem = args.problem;
  const Extent &depth = args.depth, &height = args.height, &width = args.width;
  const uint32_t thread = blockIdx.x * kLoopThreads + threadIdx.x;
  if (thread >= args.threads) return;
  const auto [all_columns, inner_channel] = args.inner_channels.divide(thread);
  const auto [all_rows, column] = args.spacing.divide(all_columns);
  const auto [all_layers, row] = args.rows.divide(all_rows);
  const auto [planes, layer] = args.layers.divide(all_layers);
  const auto [image, outer_channel] = args.outer_channels.divide(planes);
  const uint32_t channel = inner_channel + outer_channel;

  const float* const x = problem.x + image * problem.batch_pitch + channel * problem.channel_pitch;
  const float* const weights =
      problem.weight + (Reduce::kHasWeights ? channel * problem.taps() : 0);
  const auto first_input = [](const Extent& axis, uint32_t output) {
    return static_cast<int>(output) * axis.stride - axis.padding;
  };
  const int left = first_input(width, column);
  const int gap = static_cast<int>(args.spacing.value) * width.stride;
  float totals[kResults];
#pragma unroll
  for (float& total : totals) total = Reduce::kNeutral;
  for (int i = 0; i < depth.taps; ++i) {
    const int deep = first_input(depth, layer) + i * depth.dilation;
    if (!depth.has_input(deep)) continue;
    for (int j = 0; j < height.taps; ++j) {
      const int down = first_input(height, row) + j * height.dilation;
      if (!height.has_input(down)) continue;
      const Row from(x + deep * problem.axes[0].pitch + down * problem.axes[1].pitch,
                     static_cast<int>(problem.axes[2].pitch));
      const int first_tap = (i * height.taps + j) * width.taps;
      // With one result, only a piece of several taps has enough loads in flight.
      constexpr int kPiece = kResults == 1 ? 8 : 1;
#pragma unroll kResults
      for (int first = 0; first < width.taps; first += kPiece) {
#pragma unroll
        for (int k = 0; k < kPiece; ++k) {
          const bool is_tap = k == 0 || first + k < width.taps;
          const float weight =
              Reduce::kHasWeights && is_tap ? __ldg(weights + first_tap + first + k) : 0;
#pragma unroll
          for (int r = 0; r < kResults; ++r) {
            const int across = left + r * gap + (first + k) * width.dilation;
            const float value = is_tap && width.has_input(across) ? from[across] : Reduce::kNeutral;
            totals[r] = Reduce::step(totals[r], value, weight);
          }
        }
      }
    }
  }

  const uint32_t offset =
      (all_rows * width.outputs + column) * args.inner_channels.value + inner_channel;
  const uint32_t step = args.spacing.value * args.inner_channels.value;
  const auto exists = [&, first = column](int r) {
    return static_cast<int>(first + r * args.spacing.value) < width.outputs;
  };
  if constexpr (Reduce::kHasWeights) {
    const Folded terms = fold(problem.terms, channel);
#pragma unroll
    for (int r = 0; r < kResults; ++r) {
      totals[r] = terms(totals[r]);
      if (problem.residual && exists(r)) totals[r] += __ldg(problem.residual + offset + r * step);
    }
    activate(totals, problem.activation);
  }
#pragma unroll
  for (int r = 0; r < kResults; ++r) {
    if (exists(r)) problem.y[offset + r * step] = totals[r];
  }
}

}  // namespace

cudaError_t slide(const Problem& problem, const LoopPlan& plan, cudaStream_t stream) {
  const auto& [depth, height, width] = problem.axes;
  const int64_t inner_channels = problem.is_channels_last ? problem.groups : 1;
  const int64_t spacing = ceil_div(width.outputs, kLoopResults[plan.kernel]);
  const int64_t threads = problem.pixels() / width.outputs * spacing * problem.groups;
  const LoopArguments args{problem,
                           Extent(depth),
                           Extent(height),
                           Extent(width),
                           static_cast<uint32_t>(threads),
                           Divisor<uint32_t>(inner_channels),
                           Divisor<uint32_t>(spacing),
                           Divisor<uint32_t>(height.outputs),
                           Divisor<uint32_t>(depth.outputs),
                           Divisor<uint32_t>(problem.groups / inner_channels)};
  return with_kernel<kLoopResults.size()>(plan.kernel, [&](auto index) {
    constexpr int kResults = kLoopResults[decltype(index)::value];
    const auto kernel = problem.kind == Kind::kMaxPool ? slide_loops<Maximum, kResults>
                                                       : slide_loops<WeightedSum, kResults>;
    kernel<<<ceil_div(threads, kLoopThreads), kLoopThreads, 0, stream>>>(args);
  });
}

}  // namespace hotops::ops::conv::cuda
