// Divides a scan among threads.
//
// Each (length, inner) array is cut into strips of columns, and each strip into segments of a fixed
// number of rows. A running value is the earlier segments' totals, combined in order, and then a
// scan that starts anew in its own segment. Threads take consecutive segments, and whole strips if
// there are enough. Otherwise a first pass computes just the totals that a thread needs in order to
// start inside a strip. Either way the same operations happen in the same order. Where the stages
// ask for whole lines, a strip is one segment.
#include "ops/scan/cpu/engine.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"
#include "ops/scan/cpu/worker.h"

namespace hotops::ops::scan::cpu {
namespace {

using ops::cpu::on_threads;
using ops::cpu::threads_for;

// Keeps the totals under 0.4% of a 16-bit result, for each 8 bytes of a value.
constexpr int64_t kSegmentRows = 1024;
// A strip's running values stay in the second-level cache.
constexpr int64_t kMaxStripWidth = 8192;
// Strips are a multiple of this wide, so that threads seldom share a cache line of the result.
constexpr int64_t kStripUnit = 32;
// Narrower strips waste more memory bandwidth than a first pass does.
constexpr int64_t kFastStripWidth = 1024;
// Threads that go down narrower strips side by side fetch one another's results, and lose to one.
constexpr int64_t kMinStripBytes = 4096;

/// Whether the busiest thread gets at most a quarter more than its share.
bool divides_evenly(int64_t items, int threads) {
  return 4 * ceil_div(items, threads) * threads <= 5 * items;
}

int64_t strip_width(const Problem& problem, int64_t segment_rows, int threads) {
  int64_t strips = ceil_div(problem.inner, kMaxStripWidth);
  if (!divides_evenly(problem.outer * strips, threads)) {
    const int64_t multiple = threads / std::gcd(problem.outer, threads);
    const int64_t even = round_up(strips, multiple);
    const bool few_segments = segment_rows > kSegmentRows ||
                              problem.outer * strips * problem.length < threads * kSegmentRows;
    const int64_t most = problem.inner * size_of(problem.result_dtype) / kMinStripBytes;
    if (few_segments) {
      strips = std::max(strips, std::min(even, most));
    } else if (problem.inner / even >= kFastStripWidth) {
      strips = even;
    }
  }
  return std::min(problem.inner, ceil_div(problem.inner, strips * kStripUnit) * kStripUnit);
}

/// Segments are numbered along each strip, strip after strip.
class SplitScan {
 public:
  SplitScan(const Problem& problem, const Stages& stages, int threads)
      : problem_(problem),
        stages_(stages),
        threads_(threads),
        segment_rows_(stages.whole_lines ? std::max(problem.length, kSegmentRows) : kSegmentRows),
        width_(strip_width(problem, segment_rows_, threads)),
        row_bytes_(width_ * stages.value_size),
        strips_across_(ceil_div(problem.inner, width_)),
        strips_(problem.outer * strips_across_),
        segments_down_(ceil_div(problem.length, segment_rows_)),
        whole_strips_(segments_down_ == 1 || divides_evenly(strips_, threads)),
        totals_(whole_strips_ ? 0 : strips_ * (segments_down_ - 1) * row_bytes_) {}

  void run() {
    if (!whole_strips_) on_threads(threads_, [&](int thread) { compute_totals(thread); });
    on_threads(threads_, [&](int thread) { scan(share(thread)); });
  }

 private:
  Range share(int thread) const {
    if (!whole_strips_) return Range{0, strips_ * segments_down_}.part(thread, threads_);
    const auto [begin, end] = Range{0, strips_}.part(thread, threads_);
    return {begin * segments_down_, end * segments_down_};
  }

  Segment segment(int64_t number) const {
    const int64_t strip = number / segments_down_;
    const int64_t row = number % segments_down_ * segment_rows_;
    const int64_t column = strip % strips_across_ * width_;
    return {.start = (strip / strips_across_ * problem_.length + row) * problem_.inner + column,
            .rows = std::min(segment_rows_, problem_.length - row),
            .width = std::min(width_, problem_.inner - column)};
  }

  int64_t first_of_strip(int64_t number) const { return number - number % segments_down_; }

  /// The last segment of a strip has no total.
  std::byte* total(int64_t number) const {
    return totals_.data() + (number - number / segments_down_) * row_bytes_;
  }

  /// Where a thread's share ends inside a strip, the next thread needs the totals of its segments
  /// in that strip. All threads share the work of computing them.
  void compute_totals(int thread) const {
    Worker worker(problem_, stages_);
    const Values padded(row_bytes_);
    for (int owner = 0; owner < threads_; ++owner) {
      const auto [begin, end] = share(owner);
      const Range needed{std::max(begin, first_of_strip(end)), end};
      const Range part = needed.part((thread + owner) % threads_, threads_);
      for (int64_t number = part.begin; number < part.end; ++number) {
        worker.reduce(segment(number), padded.data());
        std::memcpy(total(number), padded.data(), row_bytes_);
      }
    }
  }

  void scan(Range range) const {
    Worker worker(problem_, stages_);
    const Values before(segments_down_ > 1 ? row_bytes_ : 0);
    const Values own(row_bytes_);
    const auto pass = [&](int64_t number, const std::byte* total) {
      if (number == first_of_strip(number)) {
        std::memcpy(before.data(), total, row_bytes_);
      } else {
        stages_.append(before.data(), total, width_);
      }
    };
    for (int64_t number = first_of_strip(range.begin); number < range.begin; ++number) {
      pass(number, total(number));
    }
    for (int64_t number = range.begin; number < range.end; ++number) {
      const int64_t down = number % segments_down_;
      worker.scan(segment(number), down > 0 ? before.data() : nullptr, own.data());
      if (down + 1 < segments_down_) pass(number, own.data());
    }
  }

  const Problem& problem_;
  const Stages& stages_;
  int threads_;
  int64_t segment_rows_;
  int64_t width_;
  int64_t row_bytes_;
  int64_t strips_across_;
  int64_t strips_;
  int64_t segments_down_;
  bool whole_strips_;
  Values totals_;
};

}  // namespace

void run_scan(const Problem& problem, const Stages& stages) {
  const int64_t size = problem.length * problem.inner;
  const int threads = threads_for(problem.outer * size);
  if (stages.walk != nullptr) {
    return on_threads(threads, [&](int thread) {
      Worker(problem, stages).walk(Range{0, problem.outer}.part(thread, threads));
    });
  }
  if (size > Worker::tile_size(stages)) return SplitScan(problem, stages, threads).run();
  on_threads(threads, [&](int thread) {
    Worker(problem, stages).scan_small(Range{0, problem.outer}.part(thread, threads));
  });
}

}  // namespace hotops::ops::scan::cpu
