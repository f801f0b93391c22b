// Which kernel slides a problem's windows, and how its work is cut up.
//
// The two fast kernels cut a plane of y into *bands* of rows and *strips* of columns, and give a
// thread one place where they cross:
//
//              strip 0    strip 1
//            +----------+----------+
//    band 0  | thread 0 | thread 1 |
//            +----------+----------+
//    band 1  | thread 2 | thread 3 |
//            +----------+----------+
#pragma once

#include <array>
#include <variant>

#include "ops/common/gpu.h"
#include "ops/conv/problem.h"

namespace hotops::ops::conv::cuda {

/// The windows in two dims for which a kernel is compiled: square, with no dilation. With kAnyTaps
/// they have any size, and this stride and no dilation from row to row alone.
struct Window {
  Kind kind;
  int taps;
  int stride;
  /// It has a third dim, along which x and y have equally many planes, a stride of 1 apart.
  bool is_deep = false;
};

inline constexpr int kAnyTaps = 0;

struct TileKernel {
  Window window;
  int rows, columns;  ///< Of a thread's tile.
  int threads;        ///< In a block, unless one band needs more.
};

/// The first that matches is taken. Most models' planes have a multiple of 7 rows and columns, and
/// an odd size spreads a warp's reads over the banks of shared memory. A larger window gains more
/// from a large tile, whose inputs are read once. At stride 2, wider tiles would share their banks.
inline constexpr std::array kTileKernels = {
    TileKernel{{Kind::kDepthwise, 3, 1}, 4, 7, 128},
    TileKernel{{Kind::kDepthwise, 5, 1}, 7, 7, 128},
    TileKernel{{Kind::kDepthwise, 7, 1}, 7, 7, 128},
    TileKernel{{Kind::kDepthwise, 3, 2}, 7, 1, 64},
    TileKernel{{Kind::kDepthwise, 5, 2}, 7, 1, 64},
    TileKernel{{Kind::kMaxPool, 3, 2}, 7, 1, 64},
    TileKernel{{Kind::kDepthwise, kAnyTaps, 1}, 15, 1, 128},
    TileKernel{{Kind::kDepthwise, 3, 1, true}, 4, 7, 128},
    TileKernel{{Kind::kDepthwise, 5, 1, true}, 7, 7, 128},
    TileKernel{{Kind::kDepthwise, 7, 1, true}, 7, 7, 128},
};
inline constexpr int kMostTileThreads = 256;

/// For a contiguous x and y. Bands are numbered through all planes, and a block takes a run of
/// them.
struct TilePlan {
  int kernel;  ///< In kTileKernels.
  /// The problem's last two axes. A plane of one row is taken as one column, to be cut into bands.
  Axis height, width;
  int strips;
  int bands;  ///< Of a plane.
  int block_bands;
  int staged_floats;  ///< Room for what a block reads of x, and later for what it writes.
  int weight_floats;

  constexpr int shared_bytes() const { return 4 * (staged_floats + weight_floats); }
};

struct StripKernel {
  Window window;
  int columns;
  int blocks;  ///< How many fit in an SM's registers.
  /// Whether it has time to repeat the rows that bands share. Short bands keep the GPU's reads
  /// close together, which memory serves up to a fifth faster.
  bool is_memory_bound;
};

inline constexpr std::array kStripKernels = {
    StripKernel{{Kind::kDepthwise, 3, 1}, 7, 6, true},
    StripKernel{{Kind::kDepthwise, 5, 1}, 7, 4, false},
    StripKernel{{Kind::kDepthwise, 7, 1}, 7, 3, false},
    StripKernel{{Kind::kDepthwise, 3, 2}, 4, 5, true},
    StripKernel{{Kind::kDepthwise, 5, 2}, 4, 4, true},
    StripKernel{{Kind::kMaxPool, 3, 2}, 4, 5, true},
};
inline constexpr int kStripWarps = 4;

/// For a channels-last y, and an x whose channels lie in aligned packs of four. A block takes the
/// same 32 channels of kStripWarps strips.
struct StripPlan {
  int kernel;  ///< In kStripKernels.
  int strips;
  int band_rows;
};

/// The results of one row that a thread of the loops takes. Several share their weights and tests,
/// but leave fewer threads.
inline constexpr std::array kLoopResults = {4, 1};

/// For any problem.
struct LoopPlan {
  int kernel;  ///< In kLoopResults.
};

using SlidePlan = std::variant<TilePlan, StripPlan, LoopPlan>;

/// Whether the kernels can count a problem's work in 32 bits.
bool fits_slide_kernels(const Problem& problem);

/// For a depthwise or pooling problem that fits.
SlidePlan plan_slide(const Problem& problem, const Gpu& gpu);

}  // namespace hotops::ops::conv::cuda
