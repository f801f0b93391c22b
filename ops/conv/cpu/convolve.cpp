// A convolution as the product weight @ unfolded(x). That way round, the weight is read where it
// lies and the result comes out in planes, so no tensor changes its layout and nothing is packed
// ahead. x is unfolded a little at a time, into the cache.
//
//   block   some output channels of one group, by some pixels; a thread keeps its sums in the cache
//   chunk   the terms of those sums that are unfolded and multiplied in one step
//   strip   the channels of a block that go through the epilogue together
//   panel   the pixels of a block whose sums are in registers together
//
// A layer with few channels does little arithmetic for each byte. So while the product runs, it
// prefetches the strip's part of y and of the residual, and the next chunk's part of x.
//
// A depthwise convolution has no product to speak of. It reads its windows straight from x, and so
// does pooling.
#include "ops/conv/cpu/convolve.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "ops/common/cpu/shared_range.h"
#include "ops/common/cpu/threads.h"
#include "ops/conv/cpu/blocks.h"

namespace hotops::ops::conv::cpu {
namespace {

// A block's sums and one chunk of it take 360 KB, which a second-level cache holds.
constexpr int64_t kBlockPanels = 3;
constexpr int64_t kBlockChannels = 384;
constexpr int64_t kStripChannels = 16;  // What is prefetched for a strip is soon used.
constexpr int64_t kSlidingPanels = 16;  // In a block of kChannelStep channels that has no product.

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
    const Windows windows = finder_.find(block.pixels);
    if (problem_.kind == Kind::kProduct) return multiply(block, windows);
    const Tile tile{block.channels, block.pixels, sums_, pitch_};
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
      for (int64_t strip = 0; strip * kStripChannels < block.channels.size(); ++strip) {
        // With one chunk, a strip's sums are done with before the next strip's begin.
        float* const sums = sums_ + (all.end > kChunk ? strip * kStripChannels * pitch_ : 0);
        const Tile tile{block.channels.piece(strip, kStripChannels), block.pixels, sums, pitch_};
        if (is_last)
          ahead = {part_of(problem_.y, tile), part_of(problem_.residual, tile), ahead[2]};
        kernels_.multiply(problem_, terms, panels_, tile, ahead);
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
        .width = block.pixels.size() * std::min<int64_t>(problem_.axes[2].stride, 2)};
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

ChooseKernels* chosen_kernels() { return HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), conv_kernels); }

void convolve(const Problem& problem, ChooseKernels* choose) {
  const Kernels kernels = choose();
  const std::vector<Affine> affine = affine_of(problem);
  const bool is_product = problem.kind == Kind::kProduct;
  const int64_t vectors = (is_product ? kBlockPanels : kSlidingPanels) * kPanelVectors;
  const Blocks::Side pixels{problem.pixels(), kernels.lanes, vectors * kernels.lanes};
  const Blocks::Side channels{is_product ? problem.out_channels : problem.groups, kChannelStep,
                              is_product ? kBlockChannels : kChannelStep};
  // A multiply-add takes about a sixteenth as long as an element of a plain pass.
  const int threads =
      ops::cpu::threads_for(problem.channels() * problem.pixels() * (1 + problem.depth() / 16));
  const Blocks blocks(is_product ? problem.groups : 1, channels, pixels, threads);

  const int64_t unfolded = is_product ? kChunk * pixels.most : 0;
  const int64_t pitch = (vectors | 1) * kernels.lanes;  // Odd, to use all of the cache's sets.
  const int64_t own = unfolded + std::min(channels.most, channels.steps() * kChannelStep) * pitch;
  const c10::DataPtr scratch = c10::GetCPUAllocator()->allocate(sizeof(float) * threads * own);
  ops::cpu::SharedRange work(blocks.count(), threads);
  ops::cpu::on_threads(threads, [&](int thread) {
    float* const panels = static_cast<float*>(scratch.get()) + thread * own;
    Worker worker(problem, kernels, affine.data(), panels, panels + unfolded, pitch);
    work.take(thread, [&](int64_t index) { worker.run(blocks[index]); });
  });
}

}  // namespace hotops::ops::conv::cpu
