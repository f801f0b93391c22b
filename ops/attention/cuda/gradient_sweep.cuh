// The consumers of the backward pass. With P the weights and G the result's gradient,
//
//   dS = P * (G @ v.T - mean)     dq = scale * dS @ k     dk = scale * dS.T @ q     dv = P.T @ G
//
// One sweep holds queries and gives dq. Another holds keys and gives dk and dv; it works on the
// transposes of P and dS. Each computes P again, and each row of a gradient has one owner, so there
// are no atomics and the result is repeatable.
//
// A row of dS adds up to 0, and dq relies on that where the keys that matter are much alike. But
// `mean` comes from the forward result, and so misses by a rounding error or two. The sweep for dq
// finds the *residue* of each row and corrects its mean, and runs again where the residue mattered.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/masking.cuh"
#include "ops/attention/cuda/products.cuh"

namespace hotops::ops::attention::cuda {

enum class Goal : uint8_t { kQueries, kKeys, kValues, kKeysAndValues };

/// For the guard: one Tally for each warp's rows, by (batch, head).
struct Tallies {
  static constexpr int kPerBlock = kBlockRows / kWarpRows;

  __device__ int64_t own_index(const Job& job, int heads) const {
    return (int64_t{job.batch} * heads + job.head) * per_head + job.row(0) / kWarpRows;
  }

  /// For the whole warp, in which the four threads of a row have the same tally. Returns the sum.
  __device__ Tally store(const Tally& tally, const Job& job, int heads) const {
    const Tally sum = tally.over_lanes(4);
    if (threadIdx.x % kWarpSize == 0) data[own_index(job, heads)] = sum;
    return sum;
  }

  Tally* data;
  int per_head;
};

/// What the sweeps write.
struct Findings {
  GradientProblem gradients;
  Tallies of_queries;
  Tallies of_scores;  ///< And of G @ v.T.
  Tallies of_keys;
  Tallies of_values;
  uint8_t* again;  ///< Laid out as `of_queries`: whether the warp's residues mattered.
};

/// A thread's part of two rows of one gradient.
template <int kSize>
class GradientRows {
 public:
  /// Splits a tile's weights, each row under its own scale, and gives each row's largest.
  __device__ float2 split_weights(const float (&items)[kScores], float streamed_unit,
                                  Weights& weights) {
    const float largest[] = {largest_magnitude(items, 0), largest_magnitude(items, 1)};
    weights.set(items, {split::Scale(largest[0]), split::Scale(largest[1])});
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float unit = unit_of(largest[h]);
      weights.factors[h] = unit * streamed_unit;
      harms_[h] += harm_of(unit, streamed_unit, kTileRows);
    }
    return {largest[0], largest[1]};
  }

  __device__ Tally finish(const Job& job, const Output& output, int heads, int rows, int size,
                          float factor, const Tallies& tallies) const {
    Tally tally;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float witness = largest_magnitude(sums, h);
      if (job.row(h) >= rows) continue;
      store_row(output.row(job.batch, job.head, job.row(h)), size, sums, h, factor);
      tally.add(harms_[h], witness);
    }
    return tallies.store(tally, job, heads);
  }

  float sums[kSize / 2] = {};

 private:
  float harms_[2] = {};
};

/// The notes on a thread's two queries, and what the guard learns of their scores.
class HeldQueries {
 public:
  __device__ HeldQueries(const Sweep& sweep, const Job& job) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = min(job.row(h), sweep.problem.query_tiles() * kTileRows - 1);
      const QueryNotes& notes = notes_on(sweep, job, row);
      shifts_[h] = notes.shift[row % kTileRows];
      inverse_totals_[h] = notes.inverse_total[row % kTileRows];
      means_[h] = notes.mean[row % kTileRows];
    }
  }

  __device__ float shift(int item) const { return shifts_[row_of_item(item)]; }
  __device__ float inverse_total(int item) const { return inverse_totals_[row_of_item(item)]; }
  __device__ float mean(int item) const { return means_[row_of_item(item)]; }

  __device__ void saw(const Units& units, const float (&score_gradients)[kScores], float2 largest) {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kScores; ++i) sums[row_of_item(i)] += score_gradients[i];
    residues_[0] += sums[0];
    residues_[1] += sums[1];
    witnesses_[0] += largest.x;
    witnesses_[1] += largest.y;
    key_unit_ = fmaxf(key_unit_, units.of[0]);
    value_unit_ = fmaxf(value_unit_, units.of[1]);
  }

  /// Corrects the means, and says whether the residues can have moved the warp's rows of dq by more
  /// than is allowed. `rows` is the tally of those.
  __device__ bool correct(const Sweep& sweep, const Job& job, const Tally& rows) const {
    Tally tally;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const double residue = row_sum(residues_[h]);
      if (job.row(h) >= sweep.problem.queries) continue;
      tally.add(residue * key_unit_ * 0x1p15, 0);
      if (own_column() == 0)
        notes_on(sweep, job, job.row(h)).mean[job.row(h) % kTileRows] =
            static_cast<float>(means_[h] + residue);
    }
    return Tally{tally.over_lanes(4).harm, rows.witness}.refuses();
  }

  /// A row's weights add up to 1, so the harm to G @ v.T is also that to the whole row of dS.
  __device__ void finish(const Problem& p, const Job& job, float query_unit, float gradient_unit,
                         const Tallies& tallies) const {
    const float score_harm = harm_of(query_unit, key_unit_, p.key_size) * fabsf(p.scale);
    const float harm = harm_of(gradient_unit, value_unit_, p.value_size);
    Tally tally;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (job.row(h) >= p.queries) continue;
      if (refuses_scores(score_harm, shifts_[h])) tally.harm = INFINITY;
      if (inverse_totals_[h] != 0) tally.add(harm, witnesses_[h]);
    }
    tallies.store(tally, job, p.heads);
  }

 private:
  __device__ static QueryNotes& notes_on(const Sweep& sweep, const Job& job, int row) {
    const Problem& p = sweep.problem;
    return sweep.notes[p.head_index(job.batch, job.head) * p.query_tiles() + row / kTileRows];
  }

  float shifts_[2];
  float inverse_totals_[2];
  float means_[2];
  double residues_[2] = {};  ///< Of this thread's items alone.
  float witnesses_[2] = {};
  float key_unit_ = 0;  ///< The largest so far.
  float value_unit_ = 0;
};

/// The notes on the streamed queries, which are columns.
struct StreamedQueries {
  __device__ float shift(int item) const { return pick(notes.shift, item); }
  __device__ float inverse_total(int item) const { return pick(notes.inverse_total, item); }
  __device__ float mean(int item) const { return pick(notes.mean, item); }

  __device__ static float pick(const float* all, int item) {
    const auto pair = *reinterpret_cast<const float2*>(all + own_column() + item / 4 * 8);
    return item % 2 == 0 ? pair.x : pair.y;
  }

  const QueryNotes& notes;
};

/// For what a sweep does not need.
struct Unused {
  static constexpr int kParkedBytes = 0;
  template <class... Arguments>
  __device__ explicit Unused(const Arguments&... /*arguments*/) {}
};

template <int kSize, Goal kGoal>
class GradientSweep {
  static constexpr bool kHoldsQueries = kGoal == Goal::kQueries;
  static constexpr bool kNeedsScoreGradients = kGoal != Goal::kValues;
  static constexpr bool kGivesValues = kGoal == Goal::kValues || kGoal == Goal::kKeysAndValues;

  /// Sums, held parts and two tiles of scores must fit into about 160 registers.
  static constexpr Kept kept(int operand) {
    if (kSize == 32) return Kept::kBoth;
    if (kGoal == Goal::kKeysAndValues) return Kept::kNeither;
    if (kSize == 64 || (kSize == 96 && kGoal == Goal::kValues)) return Kept::kBoth;
    return kSize == 128 && operand == 1 ? Kept::kNeither : Kept::kHi;
  }

  /// q and G, or k and v.
  using First = HeldTile<kSize, kept(0)>;
  using Second = std::conditional_t<kNeedsScoreGradients, HeldTile<kSize, kept(1)>, Unused>;

 public:
  using S = Shape<kSize, kHoldsQueries, kNeedsScoreGradients ? 2 : 1,
                  First::kParkedBytes + Second::kParkedBytes>;

  __device__ static void run(Stage<S> stage, const Sweep& sweep, const Findings& findings) {
    while (!stage.has(Content::kEnd)) {
      const Job job(stage.header());
      GradientSweep self(sweep, job, stage);
      for (stage = stage.next(); stage.has(Content::kStreamed); stage = stage.next()) {
        if (!stage.asks(duty::kSkip)) self.take(stage);
        kHoldsQueries ? stage.release() : stage.release_after_loads();  // Of the notes.
      }
      self.finish(sweep, job, findings);
    }
  }

 private:
  /// Moves `stage` on to the last held one.
  __device__ GradientSweep(const Sweep& sweep, const Job& job, Stage<S>& stage)
      : problem_(sweep.problem),
        queries_(sweep, job),
        first_(stage, 0),
        second_(kNeedsScoreGradients ? stage = stage.next() : stage,
                uint32_t{First::kParkedBytes}) {}

  __device__ void take(const Stage<S>& stage) {
    if constexpr (kHoldsQueries) {
      take(stage, queries_);
    } else {
      take(stage, StreamedQueries{stage.notes()});
    }
  }

  template <class Notes>
  __device__ void take(const Stage<S>& stage, const Notes& notes) {
    float items[kScores];  // Scores, and then P.
    first_.template start_scores<kHoldsQueries>(items, stage.tile(0));
    await_scores<kHoldsQueries>(problem_, stage, items,
                                first_.unit * stage.unit(0) * problem_.scale);
    [[maybe_unused]] float gradients[kScores];  // Of P, and then of the scores.
    if constexpr (kNeedsScoreGradients)
      second_.template start_scores<kHoldsQueries>(gradients, stage.tile(1));
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      items[i] = fast_exp2((items[i] - notes.shift(i)) * kLog2E) * notes.inverse_total(i);
    if constexpr (kNeedsScoreGradients) {
      pin(items);
      split::await_products(gradients);
      const float factor = second_.unit * stage.unit(1);
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        gradients[i] = items[i] * fmaf(gradients[i], factor, -notes.mean(i));
    }

    Weights weights;
    if constexpr (kGivesValues) {
      values_.split_weights(items, stage.unit(1), weights);
      add_weighted<kSize>(values_.sums, weights, stage.tile(1));
      pin(values_.sums);
    }
    if constexpr (kNeedsScoreGradients) {
      [[maybe_unused]] const float2 largest = own_.split_weights(gradients, stage.unit(0), weights);
      if constexpr (kHoldsQueries) queries_.saw(stage.header().units, gradients, largest);
      add_weighted<kSize>(own_.sums, weights, stage.tile(0));
    }
  }

  __device__ void finish(const Sweep& sweep, const Job& job, const Findings& findings) const {
    const Problem& p = problem_;
    const GradientProblem& out = findings.gradients;
    if constexpr (kHoldsQueries) {
      const Tally rows =
          own_.finish(job, out.query, p.heads, p.queries, p.key_size, p.scale, findings.of_queries);
      const bool again = queries_.correct(sweep, job, rows);
      if (threadIdx.x % kWarpSize == 0)
        findings.again[findings.of_queries.own_index(job, p.heads)] = again;
      queries_.finish(p, job, first_.unit, second_.unit, findings.of_scores);
    } else if constexpr (kNeedsScoreGradients) {
      own_.finish(job, out.key, p.key_heads(), p.keys, p.key_size, p.scale, findings.of_keys);
    }
    if constexpr (kGivesValues)
      values_.finish(job, out.value, p.key_heads(), p.keys, p.value_size, 1, findings.of_values);
  }

  const Problem& problem_;
  std::conditional_t<kHoldsQueries, HeldQueries, Unused> queries_;
  First first_;
  Second second_;
  GradientRows<kSize> own_;  ///< dq or dk. One that is never used takes no registers.
  GradientRows<kSize> values_;
};

}  // namespace hotops::ops::attention::cuda
