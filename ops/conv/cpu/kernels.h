// The vector loops: unfolding x, the windows of single channels, and the epilogue.
#pragma once

#include <cstdint>

#include "ops/common/cpu/isa.h"
#include "ops/common/cpu/multiply.h"
#include "ops/conv/cpu/windows.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv::cpu {

using ops::cpu::kChunk;
using ops::cpu::kPanelVectors;

/// The channels whose windows are slid side by side.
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

  /// `slide` takes a whole step of channels, and past the tile's last one, computes that again.
  constexpr int64_t channel_or_last(int64_t channel) const {
    return channel < channels.end ? channel : channels.end - 1;
  }
};

struct Kernels {
  int64_t lanes;  ///< The floats in a vector.

  /// Writes one row for each of up to kChunk terms of a group's sums, in panels of kChunk rows.
  void (*unfold)(const Problem& problem, const Windows& windows, int64_t group, Range terms,
                 float* panels);

  ops::cpu::Multiply* multiply;

  /// Fills a tile of up to kChannelStep channels, for a depthwise convolution or for pooling.
  void (*slide)(const Problem& problem, const Windows& windows, const Tile& tile);

  /// Runs the epilogue on a tile, and writes it to y.
  void (*finish)(const Problem& problem, const Affine* affine, const Tile& tile);
};

using ChooseKernels = Kernels();

HOTOPS_DECLARE_PER_ISA(ChooseKernels, conv_kernels)

}  // namespace hotops::ops::conv::cpu
