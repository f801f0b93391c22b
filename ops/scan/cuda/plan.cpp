#include "ops/scan/cuda/plan.h"

#include <algorithm>
#include <cmath>

#include "ops/common/integers.h"

namespace hotops::ops::scan::cuda {
namespace {

/// Below this many columns, a thread per line would leave most of a warp idle.
constexpr int kWarpColumns = 32;
/// The narrowest strip that kColumns cuts; it sets how long that regime's lines can be.
constexpr int kMinColumnsWidth = 64;
/// Tiles through which a block may carry. Each adds a rounding.
constexpr int kMaxOwnedTiles = 64;
/// Tiles to which a span of several lines may grow, in search of a full last tile.
constexpr int kMaxSharedTiles = 4;
/// Nodes that share a sector of L2 make its writers and its pollers queue behind one another.
constexpr int kNodeAlignment = 32;

// The cost model, as measured on an H200. Its unit is a wave: the time in which the chip, kept
// full, passes one tile through each resident block.
constexpr double kLoneTile = 0.45;       ///< A tile on an idle chip.
constexpr double kChainedFactor = 1.15;  ///< Waiting for the tiles before.
constexpr double kChainedStart = 0.5;    ///< The memset, and a first wave that waits all at once.
constexpr double kAlignedRowBytes = 20;  ///< What cutting a row into strips costs, as traffic.
constexpr double kUnalignedRowBytes = 170;
/// For a plan that breaks a limit: it is chosen only if all do.
constexpr double kLastResort = 1000;

class Planner {
 public:
  Planner(const ScanProblem& problem, const Gpu& gpu)
      : problem_(problem),
        resident_blocks_(kScanBlocksPerSm * gpu.sm_count),
        shared_limit_(gpu.shared_bytes - kScanStaticSharedBytes),
        result_bytes_(size_of(problem.result_dtype)),
        pack_(row_alignment(result_bytes_)),
        staged_bytes_(weighs_halves() ? 4 : result_bytes_),
        run_(run_length(staged_bytes_)) {}

  ScanPlan choose() {
    if (problem_.inner >= kWarpColumns && problem_.length * kMinColumnsWidth <= capacity())
      return columns();
    if (problem_.inner <= kScanThreads) consider_width(problem_.inner);
    // Strips as wide as each number of groups allows, down to 8 columns.
    for (const int groups : {1, 2, 3, 4, 5, 6, 8, 10, 16, 21, 32}) {
      const int64_t width = kScanThreads / groups / pack_ * pack_;
      if (width < problem_.inner) consider_width(width);
    }
    return best_;
  }

 private:
  /// A 16-bit element times a weight is not exact in 16 bits, so it waits in fp32.
  bool weighs_halves() const {
    return result_bytes_ == 2 && problem_.mask_place != MaskPlace::kNone &&
           problem_.mask.dtype != Dtype::kBool;
  }

  int64_t capacity() const { return int64_t{kScanThreads} * run_; }

  /// Floats mark an empty node with a NaN pattern. Integers have none to spare, and take two words.
  int node_bytes() const {
    return std::max(result_bytes_, 4) * (is_floating(problem_.result_dtype) ? 1 : 2);
  }

  ScanPlan columns() const {
    const int64_t room = capacity() / problem_.length;
    if (problem_.inner <= room) {
      const int64_t rows = std::min(room / problem_.inner, problem_.outer) * problem_.length;
      return cut(ScanRegime::kColumns, problem_.inner, rows, rows);
    }
    const int64_t strips = ceil_div(problem_.inner, room / pack_ * pack_);
    const int64_t width = round_up(ceil_div(problem_.inner, strips), pack_);
    return cut(ScanRegime::kColumns, width, problem_.length, problem_.length);
  }

  void consider_width(int64_t width) {
    const int64_t tile_rows = kScanThreads / width * run_;
    if (problem_.length <= kMaxOwnedTiles * tile_rows)
      consider(cut(ScanRegime::kOwned, width, tile_rows, problem_.length));
    for (int tiles = 1; tiles <= kMaxSharedTiles; ++tiles) {
      const int64_t lines = std::min(tiles * tile_rows / problem_.length, problem_.outer);
      if (lines > 1) consider(cut(ScanRegime::kOwned, width, tile_rows, lines * problem_.length));
    }
    if (problem_.length > tile_rows)
      consider(cut(ScanRegime::kChained, width, tile_rows, problem_.length));
  }

  /// A later plan, which has narrower strips or longer spans, must be clearly better.
  void consider(const ScanPlan& plan) {
    const double waves =
        cost(plan) * (plan.shared_bytes <= shared_limit_ ? 1 : kLastResort * kLastResort);
    if (waves >= 0.97 * best_cost_) return;
    best_ = plan;
    best_cost_ = waves;
  }

  ScanPlan cut(ScanRegime regime, int64_t width, int64_t tile_rows, int64_t span_rows) const {
    ScanPlan plan;
    plan.regime = regime;
    plan.staged_bytes = staged_bytes_;
    plan.width = static_cast<int>(width);
    plan.tile_rows = static_cast<int>(tile_rows);
    plan.strips = ceil_div(problem_.inner, width);
    plan.span_rows = span_rows;
    plan.spans = ceil_div(problem_.outer * problem_.length, span_rows);
    plan.tiles_per_span = ceil_div(span_rows, tile_rows);
    // Rows that start off a pack boundary keep that offset in shared memory, so that whole packs
    // can be moved, and a gap keeps one row's last pack off the next row.
    const int64_t skew = plan.strips == 1 ? 0 : problem_.inner % pack_;
    plan.pitch = static_cast<int>(skew == 0 ? width : width + pack_ + skew);
    lay_out_shared_memory(plan);
    if (regime == ScanRegime::kChained) {
      for (int64_t nodes = plan.tiles_per_span - 1; nodes > 0; nodes >>= kFanOutBits)
        plan.nodes_per_chain += nodes;
      plan.node_pitch = static_cast<int>(round_up(width * node_bytes(), kNodeAlignment));
      plan.scratch_bytes =
          kCounterBytes + plan.spans * plan.strips * plan.nodes_per_chain * plan.node_pitch;
    }
    return plan;
  }

  void lay_out_shared_memory(ScanPlan& plan) const {
    const auto elements =
        static_cast<int>(round_up(plan.tile_rows * plan.pitch + kTileAlignment, 32));
    plan.shared_bytes = elements * staged_bytes_;
    plan.input_offset = plan.shared_bytes - elements * size_of(problem_.x.dtype);
    if (problem_.mask_place != MaskPlace::kNone) {
      plan.mask_offset = plan.shared_bytes;
      plan.shared_bytes += elements * size_of(problem_.mask.dtype);
    }
  }

  double cost(const ScanPlan& plan) const {
    const double row_bytes = plan.strips == 1           ? 0
                             : plan.pitch == plan.width ? kAlignedRowBytes
                                                        : kUnalignedRowBytes;
    const double tile = 1 + row_bytes / (plan.width * result_bytes_);
    const double waves = static_cast<double>(plan.blocks()) / resident_blocks_;
    if (plan.regime == ScanRegime::kChained) {
      // Nodes grow with the width, and narrow strips always keep them under 1% of a large result.
      const int64_t bytes = problem_.outer * problem_.length * problem_.inner * result_bytes_;
      const double penalty = plan.scratch_bytes * 100 < bytes ? 1 : kLastResort;
      return penalty * (kChainedStart + tile * kChainedFactor * std::max(waves, kLoneTile));
    }
    // The blocks of a last, partial wave run no faster than a lone one does.
    const double full = std::ceil(waves) - 1;
    return tile * static_cast<double>(plan.tiles_per_span) *
           (full + std::max(waves - full, kLoneTile));
  }

  const ScanProblem& problem_;
  int resident_blocks_;
  int shared_limit_;
  int result_bytes_;
  int pack_;
  int staged_bytes_;
  int run_;
  ScanPlan best_;
  double best_cost_ = INFINITY;
};

}  // namespace

ScanPlan plan_scan(const ScanProblem& problem, const Gpu& gpu) {
  return Planner(problem, gpu).choose();
}

}  // namespace hotops::ops::scan::cuda
