// The vector loops: unfolding x, the product, the windows of single channels, and the epilogue.
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/conv/cpu/windows.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv::cpu {

/// The terms that a sum takes in registers. It may be rounded 256 times in all: for each of those,
/// and for each further chunk.
constexpr int64_t kChunk = 192;

/// The vectors of pixels that the product takes at once.
constexpr int64_t kPanelVectors = 3;

/// Channels are computed in whole steps of so many. Sums have room for that.
constexpr int64_t kChannelStep = 8;

/// A channel's results start as (sum + bias) * scale + shift.
struct Affine {
  float bias;
  float scale;
  float shift;
};

/// Sums for some output channels and pixels. Each channel's are whole vectors.
struct Tile {
  Range channels;  ///< Counted through all groups.
  Range pixels;
  float* sums;
  int64_t pitch;

  /// Loops take whole steps of channels, and past the tile's last one, compute that again.
  constexpr int64_t channel_or_last(int64_t channel) const {
    return channel < channels.end ? channel : channels.end - 1;
  }
};

/// Rows of floats that will be needed after the product, which prefetches one now and then.
struct Ahead {
  const float* data = nullptr;
  int64_t offset = 0;  ///< Of the next row. It may lie outside the tensor.
  int64_t pitch = 0;
  int64_t rows = 0;
  int64_t width = 0;
};

using AllAhead = std::array<Ahead, 3>;

struct Kernels {
  int64_t lanes;  ///< The floats in a vector.

  /// Writes one row for each of up to kChunk terms of a group's sums, in panels of kChunk rows.
  void (*unfold)(const Problem& problem, const Windows& windows, int64_t group, Range terms,
                 float* panels);

  /// Adds those terms to a tile's sums, which they start if they are the first.
  void (*multiply)(const Problem& problem, Range terms, const float* panels, const Tile& tile,
                   AllAhead& ahead);

  /// Fills a tile of up to kChannelStep channels, for a depthwise convolution or for pooling.
  void (*slide)(const Problem& problem, const Windows& windows, const Tile& tile);

  /// Runs the epilogue on a tile, and writes it to y.
  void (*finish)(const Problem& problem, const Affine* affine, const Tile& tile);
};

using ChooseKernels = Kernels();

HOTOPS_DECLARE_PER_ISA(ChooseKernels, conv_kernels)

}  // namespace hotops::ops::conv::cpu
