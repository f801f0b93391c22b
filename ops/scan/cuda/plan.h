// How a scan is cut into tiles for the GPU. Plain arithmetic, so it is tested without one.
//
// The result is seen as a matrix of outer * length rows and `inner` columns. Columns are cut into
// strips and rows into spans of whole lines; a tile is as much of one span and strip as fits in a
// block's shared memory.
#pragma once

#include <cstdint>

#include "ops/common/gpu.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cuda {

inline constexpr int kScanThreads = 256;

/// As many as shared memory holds, so that some are always loading while the others scan or wait.
inline constexpr int kScanBlocksPerSm = 5;

/// Rows that one thread scans: 128 bytes and one word or element more. That moves each group of
/// threads on by one bank per column, so that tiles of every width are free of bank conflicts
/// unpadded.
constexpr int run_length(int staged_bytes) { return staged_bytes == 8 ? 17 : 132 / staged_bytes; }

/// Elements by which a tile's start is aligned: 16 bytes of the narrowest operand.
inline constexpr int kTileAlignment = 16;

/// Elements by which rows are aligned: 16 bytes of the result, and at least the 4 bytes of a mask
/// that an asynchronous copy needs.
constexpr int row_alignment(int result_bytes) { return result_bytes == 2 ? 8 : 4; }

/// Chained tiles post their sums in a tree in which a node has 2^kFanOutBits children.
inline constexpr int kFanOutBits = 4;

enum class ScanRegime : uint8_t {
  kColumns,  ///< Short lines side by side: a thread sums a line from end to end.
  kOwned,    ///< A block walks through the tiles of its span with a carry.
  kChained,  ///< Too few lines to fill the chip: a block per tile, joined by look-back.
};

struct ScanPlan {
  ScanRegime regime = ScanRegime::kOwned;
  int staged_bytes = 0;  ///< Size of an element in shared memory.
  int width = 0;         ///< Columns in a strip.
  int pitch = 0;         ///< Elements from one row of a tile to the next, in shared memory.
  int tile_rows = 0;
  int64_t strips = 0;
  int64_t span_rows = 0;
  int64_t spans = 0;
  int64_t tiles_per_span = 0;
  int64_t nodes_per_chain = 0;
  int node_pitch = 0;  ///< Bytes from the sums of one node's columns to the next's.
  int64_t scratch_bytes = 0;
  /// Shared memory holds the staged tile, with a narrower x in its top, and then the mask.
  int input_offset = 0;
  int mask_offset = 0;
  int shared_bytes = 0;

  int64_t blocks() const {
    return spans * strips * (regime == ScanRegime::kChained ? tiles_per_span : 1);
  }
};

/// What the kernel needs beside `ScanPlan::shared_bytes`, at most.
inline constexpr int kScanStaticSharedBytes = 5 * 1024;

/// The tile counter comes first in the scratch, on a cache line of its own; the nodes follow.
inline constexpr int kCounterBytes = 128;

ScanPlan plan_scan(const ScanProblem& problem, const Gpu& gpu);

}  // namespace hotops::ops::scan::cuda
