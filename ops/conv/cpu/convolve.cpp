// A convolution as the product weight @ unfolded(x). That way round, the weight is read where it
// lies and the result comes out in planes, so no tensor changes its layout and nothing is packed
// ahead. x is unfolded a little at a time, into the cache. Rows are output channels and columns
// are pixels; ops/common/cpu/multiply.h has the other words.
//
// A depthwise convolution has no product to speak of. It reads its windows straight from x, and so
// does pooling.
#include "ops/conv/cpu/convolve.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "ops/common/cpu/blocks.h"
#include "ops/common/cpu/shared_range.h"
#include "ops/common/cpu/threads.h"

namespace hotops::ops::conv::cpu {
namespace {

using namespace ops::cpu;

constexpr int64_t kBlockChannels = 384;  // Their sums and one chunk take 330 KB of the cache.
constexpr int64_t kSlidingVectors = 49;  // Of a block with no product. Odd, like kBlockVectors.

/// The zeros are negative, since adding those changes nothing.
std::vector<Affine> affine_of(const Problem& problem) {
  const auto& [bias, mean, variance, eps, scale, shift] = problem.terms;
  std::vector<Affine> all(problem.channels());
  for (size_t i = 0; i < all.size(); ++i) {
    const float spread = variance ? std::sqrt(variance[i] + static_cast<float>(eps)) : 1;
    all[i] = {(bias ? bias[i] : -0.0F) - (mean ? mean[i] : 0), (scale ? scale[i] : 1) / spread,
              shift ? shift[i] : -0.0F};
  }
  return all;
}

class Worker {
 public:
  /// `panels` has room for a chunk of a block, and `sums` for a block, in rows `pitch` apart.
  Worker(const Problem& problem, const Kernels& kernels, const Affine* affine, float* panels,
         float* sums, int64_t pitch)
      : problem_(problem),
        kernels_(kernels),
        affine_(affine),
        finder_(problem, kernels.lanes),
        panels_(panels),
        sums_(sums),
        pitch_(pitch) {}

  void run(const Block& block) {
    const Windows windows = finder_.find(block.columns);
    if (problem_.kind == Kind::kProduct) return multiply(block, windows);
    const Tile tile{block.rows, block.columns, sums_, pitch_};
    kernels_.slide(problem_, windows, tile);
    kernels_.finish(problem_, affine_, tile);
  }

 private:
  void multiply(const Block& block, const Windows& windows) const {
    const Range all{0, problem_.depth()};
    for (int64_t chunk = 0; chunk * kChunk < all.end; ++chunk) {
      const Range terms = all.piece(chunk, kChunk);
      const bool is_last = terms.end == all.end;
      kernels_.unfold(problem_, windows, block.group, terms, panels_);
      AllAhead ahead{Ahead(), Ahead(), next_input(block, windows, terms)};
      for (int64_t strip = 0; strip * kStripRows < block.rows.size(); ++strip) {
        // With one chunk, a strip's sums are done with before the next strip's begin.
        float* const sums = sums_ + (all.end > kChunk ? strip * kStripRows * pitch_ : 0);
        const Tile tile{block.rows.piece(strip, kStripRows), block.columns, sums, pitch_};
        if (is_last)
          ahead = {part_of(problem_.y, tile), part_of(problem_.residual, tile), ahead[2]};
        kernels_.multiply({problem_.weight + tile.channels.begin * all.end + terms.begin, all.end,
                           tile.channels.size(), terms.size(), panels_, tile.pixels.size(), sums,
                           pitch_, chunk > 0},
                          ahead);
        if (is_last) kernels_.finish(problem_, affine_, tile);
      }
    }
  }

  /// Of y or the residual, as far as the tile lies in its first image.
  Ahead part_of(const float* result, const Tile& tile) const {
    const int64_t plane = problem_.plane();
    const auto [image, pixel] = std::div(tile.pixels.begin, plane);
    return {.data = result,
            .offset = (image * problem_.channels() + tile.channels.begin) * plane + pixel,
            .pitch = plane,
            .rows = result ? tile.channels.size() : 0,
            .width = std::min(tile.pixels.size(), plane - pixel)};
  }

  /// Roughly what the first tap reads in the next chunk, or in the block of the next pixels.
  Ahead next_input(const Block& block, const Windows& windows, Range terms) const {
    const bool is_last = terms.end == problem_.depth();
    const int64_t channel = is_last ? 0 : terms.end / problem_.taps();
    const int64_t start =
        is_last ? windows.runs[windows.count - 1].offset + kernels_.lanes : windows.runs[0].offset;
    return {
        .data = problem_.x,
        .offset = (block.group * problem_.in_channels + channel) * problem_.channel_pitch + start,
        .pitch = problem_.channel_pitch,
        .rows = std::min(problem_.in_channels - channel, kChunk / problem_.taps() + 1),
        .width = block.columns.size() * std::min<int64_t>(problem_.axes[2].stride, 2)};
  }

  const Problem& problem_;
  const Kernels& kernels_;
  const Affine* affine_;
  WindowFinder finder_;
  float* panels_;
  float* sums_;
  int64_t pitch_;
};

}  // namespace

ChooseKernels* chosen_kernels() { return HOTOPS_FOR_ISA(chosen_isa(), conv_kernels); }

void convolve(const Problem& problem, ChooseKernels* choose) {
  const Kernels kernels = choose();
  const std::vector<Affine> affine = affine_of(problem);
  const bool is_product = problem.kind == Kind::kProduct;
  const int64_t width = (is_product ? kBlockVectors : kSlidingVectors) * kernels.lanes;
  const Blocks::Side channels = is_product
                                    ? Blocks::Side{problem.out_channels, kRowStep, kBlockChannels}
                                    : Blocks::Side{problem.groups, kChannelStep, kChannelStep};
  const int threads = threads_for_sums(problem.channels() * problem.pixels(), problem.depth());
  const Blocks blocks(is_product ? problem.groups : 1, channels,
                      {problem.pixels(), kernels.lanes, width}, threads);

  const int64_t unfolded = is_product ? kChunk * width : 0;
  const int64_t own = unfolded + blocks.most_rows() * width;
  const c10::DataPtr scratch = c10::GetCPUAllocator()->allocate(sizeof(float) * threads * own);
  SharedRange work(blocks.count(), threads);
  on_threads(threads, [&](int thread) {
    float* const panels = static_cast<float*>(scratch.get()) + thread * own;
    Worker worker(problem, kernels, affine.data(), panels, panels + unfolded, width);
    work.take(thread, [&](int64_t index) { worker.run(blocks[index]); });
  });
}

}  // namespace hotops::ops::conv::cpu
