// How a scan is cut into tiles for the GPU. Plain arithmetic, so it is tested without one.
//
// The result is seen as a matrix of outer * length rows and `inner` columns, so that lines run down
// the columns. The columns are cut into strips, and the rows into spans of one or more whole lines.
// A tile is as much of one span and strip as fits in a block's shared memory.
//
//              strip 0   strip 1
//            +---------+---------+
//            | tile 0  | tile 0  |
//    span 0  | - - - - | - - - - |    A running value passes from each tile to the one below,
//            | tile 1  | tile 1  |    and never from one span or strip to another.
//            +---------+---------+
//    span 1  | tile 0  | tile 0  |
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/gpu.h"
#include "ops/scan/cuda/footprint.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cuda {

/// Elements by which a tile's start is aligned: 16 bytes of the narrowest operand.
inline constexpr int kTileAlignment = 16;

/// Chained tiles post their totals in a tree in which a node has 2^kFanOutBits children.
inline constexpr int kFanOutBits = 4;

/// The tile counter comes first in the scratch, on a cache line of its own; the nodes follow.
inline constexpr int kCounterBytes = 128;

enum class Regime : uint8_t {
  kColumns,  ///< Short lines side by side: a thread scans a line from end to end.
  kOwned,    ///< A block walks through the tiles of its span with a carry.
  kChained,  ///< Too few lines to fill the chip: a block per tile, joined by look-back.
};

struct Plan {
  Regime regime = Regime::kOwned;
  Footprint footprint;
  int width = 0;  ///< Columns in a strip.
  int pitch = 0;  ///< Elements from one row of a tile to the next, in shared memory.
  int tile_rows = 0;
  int64_t strips = 0;
  int64_t span_rows = 0;
  int64_t spans = 0;
  int64_t tiles_per_span = 0;
  int64_t nodes_per_chain = 0;  ///< A chain is the tiles of one span and strip.
  int node_pitch = 0;           ///< Bytes from the values of one node's columns to the next's.
  int64_t scratch_bytes = 0;
  /// Where each operand is loaded in shared memory. The first is staged at 0; if staging widens it,
  /// it is loaded into the top of that array.
  std::array<int, kMaxOperands> input_offsets{};
  int shared_bytes = 0;

  int64_t blocks() const {
    return spans * strips * (regime == Regime::kChained ? tiles_per_span : 1);
  }

  bool fits(const Gpu& gpu) const {
    return shared_bytes + footprint.static_shared_bytes() <= gpu.shared_bytes;
  }
};

/// The fastest plan by a cost model. It fits the GPU unless none does.
Plan make_plan(const Problem& problem, const Footprint& footprint, const Gpu& gpu);

}  // namespace hotops::ops::scan::cuda
