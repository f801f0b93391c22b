// The forward pass. A consumer warpgroup holds 64 queries and a running softmax for each, and takes
// 64 keys at a time: scores, weights, and their sum of values. No score leaves its registers.
#include <cfloat>

#include "ops/attention/cuda/attention.h"
#include "ops/attention/cuda/exact.cuh"
#include "ops/attention/cuda/masking.cuh"
#include "ops/attention/cuda/packing.cuh"
#include "ops/attention/cuda/products.cuh"

namespace hotops::ops::attention::cuda {
namespace {

/// Computes 8 rows again, and writes those for which this thread says so.
template <int kSize>
__device__ void repair(const Problem& p, const Job& job, int h, bool writes,
                       bool writes_statistics) {
  const exact::QueryRows rows(p, job.batch, job.head, job.row(h) - exact::lane_row());
  exact::Softmax softmax;
  exact::Sums<kSize> sums;
  for (int key = 0; key < rows.end(); key += exact::kRows) {
    exact::Pair weights = rows.scores(key);
    const double shrink = softmax.weigh(weights);
    if (shrink != 1) sums.scale(shrink);
    __syncwarp();
    sums.add(weights, rows.values, key);
  }
  const double inverse_total = softmax.inverse_total();
  if (!writes) return;
  sums.scale(inverse_total);
  sums.store(p.result.row(job.batch, job.head, job.row(h)), p.value_size);
  if (writes_statistics && p.statistics && own_column() == 0) {
    p.statistics[p.head_index(job.batch, job.head) * p.queries + job.row(h)] = {
        inverse_total == 0 ? 0 : static_cast<float>(softmax.top()),
        static_cast<float>(inverse_total)};
  }
}

/// A tile's scores, relative to each row's top score in that tile. The weights then use all of
/// fp16's range under a fixed scale.
struct TileScores {
  /// The scores are `items` times `factor`, which is positive.
  __device__ static TileScores of(const float (&items)[kScores], float factor) {
    TileScores tile;
    tile.slope = factor * kLog2E;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float parts[2] = {-INFINITY, -INFINITY};
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (row_of_item(i) == h) parts[i % 2] = fmaxf(parts[i % 2], items[i]);
      }
      const float peak = row_max(fmaxf(parts[0], parts[1]));
      tile.tops[h] = __fmul_rn(peak, factor);
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        if (row_of_item(i) == h) tile.drops[i] = items[i] - fmaxf(peak, -FLT_MAX);
      }
    }
    pin(tile.drops);  // Or a caller's branches would meet earlier, and copy the accumulator.
    return tile;
  }

  /// The scale is not added to the exponent, which would lose its last four bits.
  __device__ float weight(int item) const { return fast_exp2(drops[item] * slope); }

  float drops[kScores];
  float slope;
  float tops[2];
};

/// A thread's two queries, over the keys so far.
template <int kSize>
class RunningSoftmax {
 public:
  /// Takes in a tile, all but its sum of values.
  __device__ void weigh(const TileScores& tile, float value_unit, Weights& weights) {
    const split::Scale scale(1.0F);
    float shrinks[2];
    float shares[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float rise = tile.tops[h] - shifts_[h];
      const bool moves = rise > kSlack;
      const float ratio = fast_exp2(kLog2E * (moves ? -rise : rise));
      shrinks[h] = moves ? ratio : 1;
      shares[h] = moves ? 1 : ratio;
      if (moves) shifts_[h] = tile.tops[h];
    }
    float items[kScores];
    float totals[2][2] = {};
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      items[i] = tile.weight(i);
      float& total = totals[row_of_item(i)][i % 2];
      total = i < 4 ? items[i] : total + items[i];
    }
    weights.set(items, {scale, scale});
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      weights.factors[h] = shares[h] * (value_unit * scale.inverse);
      totals_[h] = fmaf(totals_[h], shrinks[h], (totals[h][0] + totals[h][1]) * shares[h]);
      units_[h] = fmaf(units_[h], shrinks[h], weights.factors[h]);
    }
    if (__any_sync(kAllLanes, shrinks[0] != 1 || shrinks[1] != 1)) {
#pragma unroll
      for (int i = 0; i < kSize / 2; ++i) sums[i] *= shrinks[row_of_item(i)];
    }
  }

  /// `score_harm` is the most that any score can have suffered.
  __device__ void finish(const Problem& p, const Job& job, float score_harm) const {
    Statistics statistics[2];
    float largest[2];
    int contested = 0;
    bool has_huge = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float total = row_sum(totals_[h]);
      statistics[h] = total == 0 ? Statistics{} : Statistics{shifts_[h], __frcp_rn(total)};
      largest[h] = largest_magnitude(sums, h) * statistics[h].inverse_total;
      if (job.row(h) >= p.queries) largest[h] = 0;
      const bool counts = own_column() == 0 && job.row(h) < p.queries;
      contested +=
          __popc(__ballot_sync(kAllLanes, counts && is_contested(statistics[h].inverse_total)));
      has_huge |= __any_sync(kAllLanes, counts && is_huge(statistics[h].shift));
    }
    const float nearby = warp_max(fmaxf(fmaxf(largest[0], largest[1]), 0));

    uint32_t refused = 0;  // For each row, a bit for its result and one for its scores.
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (job.row(h) >= p.queries) continue;
      const auto [shift, inverse_total] = statistics[h];
      store_row(p.result.row(job.batch, job.head, job.row(h)), p.value_size, sums, h,
                inverse_total);
      if (p.statistics && own_column() == 0)
        p.statistics[p.head_index(job.batch, job.head) * p.queries + job.row(h)] = statistics[h];
      const float harm = harm_of(units_[h], 1, kTileRows);
      // A NaN that came in with the inputs is the right result, and leaves the harm finite.
      const bool is_refused =
          !(harm < INFINITY) || refuses_sum(harm * inverse_total, largest[h], nearby) ||
          (has_huge && are_few(contested, kWarpRows) && is_contested(inverse_total));
      refused |= (refuses_scores(score_harm, shift) ? 3 : is_refused) << 2 * h;
    }
    if (!__any_sync(kAllLanes, refused != 0)) return;
#pragma unroll 1
    for (int h = 0; h < 2; ++h, refused >>= 2) {
      if (__any_sync(kAllLanes, refused & 1)) repair<kSize>(p, job, h, refused & 1, refused & 2);
    }
  }

  float sums[kSize / 2] = {};

 private:
  /// A row's shift moves only for a score this far above it. Each move costs a pass over the sums,
  /// and under a steadily rising bias the moves' rounding errors would add up.
  static constexpr float kSlack = 2;

  float shifts_[2] = {-FLT_MAX, -FLT_MAX};
  float totals_[2] = {};  ///< Of this thread's weights alone.
  float units_[2] = {};   ///< Those of the tiles' sums, added up.
};

template <int kSize>
class Forward {
  using Queries = HeldTile<kSize, kSize <= 96 ? Kept::kBoth : Kept::kHi>;
  /// Whether there are registers for one tile's sum and the next tile's scores at once.
  static constexpr bool kOverlaps = kSize <= 64;

 public:
  using S = Shape<kSize, /*kQueriesHeld=*/true, 1, Queries::kParkedBytes>;

  __device__ static void run(Stage<S> stage, const Sweep& sweep, std::nullptr_t /*extra*/) {
    while (!stage.has(Content::kEnd)) {
      const Job job(stage.header());
      Forward self(sweep.problem, stage);
      stage = stage.next();
      while (stage.has(Content::kStreamed)) stage = self.take(stage);
      const Problem& p = sweep.problem;
      self.softmax_.finish(
          p, job, harm_of(self.queries_.unit, self.key_unit_, p.key_size) * fabsf(p.scale));
    }
  }

 private:
  __device__ Forward(const Problem& problem, const Stage<S>& stage)
      : problem_(problem), queries_(stage, 0) {}

  /// Works through one streamed stage or more, and returns the next.
  __device__ Stage<S> take(Stage<S> stage) {
    if (stage.asks(duty::kSkip)) {
      stage.release();
      return stage.next();
    }
    Weights weights;
    float scores[kScores];
    queries_.template start_scores<true>(scores, stage.tile(0));
    weigh(stage, scores, weights);
    if constexpr (kOverlaps) {
      Stage<S> next = stage.next();
      for (; next.has(Content::kStreamed) && !next.asks(duty::kSkip); next = next.next()) {
        PanelSum<kSize, 0> sum(weights, stage.tile(1));
        queries_.template start_scores<true>(scores, next.tile(0));
        sum.template add_to<1>(softmax_.sums, weights);
        stage.release();
        stage = next;
        weigh(stage, scores, weights);
      }
      add_weighted<kSize>(softmax_.sums, weights, stage.tile(1));
      stage.release();
      return next;
    } else {
      add_weighted<kSize>(softmax_.sums, weights, stage.tile(1));
      stage.release();
      return stage.next();
    }
  }

  /// Waits for the scores, which are under way.
  __device__ void weigh(const Stage<S>& stage, float (&scores)[kScores], Weights& weights) {
    const float value_unit = stage.unit(1);
    key_unit_ = fmaxf(key_unit_, stage.unit(0));
    const float factor = queries_.unit * stage.unit(0) * problem_.scale;
    pin(softmax_.sums);
    TileScores tile;
    if (stage.asks(duty::kReadMask | duty::kTrim) || !(factor >= FLT_MIN)) {
      await_scores<true>(problem_, stage, scores, factor);
      tile = TileScores::of(scores, 1);
    } else {
      split::await_products(scores);
      tile = TileScores::of(scores, factor);
    }
    softmax_.weigh(tile, value_unit, weights);
  }

  const Problem& problem_;
  Queries queries_;
  RunningSoftmax<kSize> softmax_;
  float key_unit_ = 0;  ///< The largest so far.
};

}  // namespace

int64_t forward_scratch_bytes(const Problem& problem) {
  return packed_bytes(problem, true) + MaskSummary(problem, nullptr).bytes();
}

cudaError_t forward(const Problem& p, const Gpu& gpu, void* scratch, cudaStream_t stream) {
  Sweep sweep{};
  sweep.problem = p;
  const int64_t packed = packed_bytes(p, /*holds_queries=*/true);
  sweep.packed = packed > 0 ? scratch : nullptr;
  sweep.summary = MaskSummary(p, static_cast<char*>(scratch) + packed);
  if (const auto error = summarize(p, sweep.summary, stream)) return error;
  if (const auto error = sweep.held[0].describe(p.query, p.batches, p.heads, p.queries, p.key_size))
    return error;
  if (const auto error = describe_keys_and_values(p, sweep.streamed)) return error;
  return with_head_size(p, [&](auto size) {
    if (const auto error = pack<typename Forward<size()>::S>(sweep, stream)) return error;
    return launch_sweep<Forward<size()>>(sweep, gpu, stream, nullptr);
  });
}

}  // namespace hotops::ops::attention::cuda
