// The sweep stage, for any associative operation.
//
// There are no partial vectors: a pack runs over the end of a row or line, and the work that
// follows overwrites what it wrote there.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ops/scan/cpu/packs.h"
#include "ops/scan/cpu/stages.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

static_assert(4 * kVectorBytes <= kValuePadding, "a vector of floats becomes four of pairs");

template <class Op>
concept Operation = requires(typename Op::Value* values, typename Op::Pack pack) {
  { load_pack(values) } -> std::same_as<typename Op::Pack>;
  { Op::identity() } -> std::same_as<typename Op::Pack>;
  // combine(earlier, later) must be associative. It need not commute.
  { Op::combine(pack, pack) } -> std::same_as<typename Op::Pack>;
};

/// An operation that is associative only for some values, as a product is while it cannot overflow.
/// Its lines are never cut, and a pack that may not be regrouped is combined one value at a time.
template <class Op>
concept Guarded = requires(typename Op::Pack pack) {
  { Op::may_regroup(pack) } -> std::same_as<bool>;
};

/// Indices count in the direction of the scan. Only `place` and `mirror` know which that is.
template <Operation Op, int kArrays, bool kReverse, bool kExclusive>
class Sweeper {
  using Value = typename Op::Value;
  using Pack = typename Op::Pack;
  static constexpr int kValues = kPackValues;

 public:
  static auto choose(const Problem& problem) -> void (*)(const Sweep&) {
    if constexpr (kValues > 2) {
      if (problem.inner == 1 && 2 * problem.length <= kValues) return within;
      if (problem.inner == 2) return along<2>;
    }
    return problem.inner == 1 ? along<1> : across;
  }

 private:
  /// SIMD across the columns: each lane runs down one of them.
  [[gnu::flatten]] static void across(const Sweep& sweep) {
    const auto [in, out, lines, rows, width, before_segment, before_tile, after_tile, upcoming,
                pitch] = sweep;
    const int64_t size = lines * rows * width;
    const int64_t extent = (lines * rows - 1) * pitch + width;
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t top = line * rows * width;
      // The last pack first, since it runs over into the others' columns.
      for (int64_t column = (width - 1) & -kValues; column >= 0; column -= kValues) {
        const Pack offset = get_or_identity(before_segment, column, width);
        Pack carry = get_or_identity(before_tile, line * width + column, lines * width);
        for (int64_t row = 0, i = top + column; row < rows; ++row, i += width) {
          for (int k = 0; k < kArrays; ++k)
            upcoming[k].prefetch(place(top + row * pitch + column, extent));
          const Pack next = Op::combine(carry, get(in, i, size));
          put(out, i, size, after(offset, kExclusive ? carry : next));
          carry = next;
        }
        if (after_tile != nullptr) put(after_tile, column, width, carry);
      }
    }
  }

  /// SIMD along the line, for rows of `kWidth` values, several of which fill a pack. Only a line's
  /// last tile may end in a partial pack, which would spoil the carry.
  template <int kWidth>
  [[gnu::flatten]] static void along(const Sweep& sweep) {
    const auto [in, out, lines, rows, width, before_segment, before_tile, after_tile, upcoming,
                pitch] = sweep;
    const int64_t size = lines * rows * kWidth;
    const Pack offset = repeat_row<kWidth, 0>(get_or_identity(before_segment, 0, kWidth));
    Pack carry = Op::identity();
    for (int64_t line = 0; line < lines; ++line) {
      carry = repeat_row<kWidth, 0>(get_or_identity(before_tile, line * kWidth, lines * kWidth));
      const int64_t end = (line + 1) * rows * kWidth;
      for (int64_t i = line * rows * kWidth; i < end; i += kValues) {
        for (int k = 0; k < kArrays; ++k) upcoming[k].prefetch(place(i, size));
        const Pack before = carry;
        const Pack running = advance<kWidth>(carry, get(in, i, size), end - i);
        put(out, i, size, after(offset, kExclusive ? delay<kWidth>(before, running) : running));
      }
    }
    if (after_tile != nullptr) put(after_tile, 0, kWidth, carry);
  }

  /// For lines so short that a pack holds several. Each round makes one more value of each right.
  [[gnu::flatten]] static void within(const Sweep& sweep) {
    const auto [in, out, lines, rows, width, before_segment, before_tile, after_tile, upcoming,
                pitch] = sweep;
    const int64_t size = lines * rows;
    const int64_t lines_in_pack = kValues / rows;
    const auto is_first = places() % rows == 0;
    for (int64_t line = 0; line < lines; line += lines_in_pack) {
      const int64_t i = line * rows;
      for (int k = 0; k < kArrays; ++k) upcoming[k].prefetch(place(i, size));
      Pack starts = Op::identity();
      for (int64_t n = 0; before_tile != nullptr && n < lines_in_pack; ++n) {
        starts = select(places() == n * rows, get(before_tile, line + n - n * rows, lines), starts);
      }
      const Pack values = get(in, i, size);
      Pack before = starts;
      Pack running = Op::combine(starts, values);
      for (int64_t round = 1; round < rows; ++round) {
        before = select(is_first, starts, delay<1>(running, running));
        running = Op::combine(before, values);
      }
      put(out, i, size, kExclusive ? before : running);
    }
  }

  /// The running values of a pack that starts `left` values before its line ends. Moves the carry
  /// past it.
  template <int kWidth>
  static Pack advance(Pack& carry, Pack values, int64_t left) {
    if constexpr (Guarded<Op>) {
      // What lies past the line must not decide how the line is rounded.
      if (left < kValues) values = select(places() < left, values, Op::identity());
      if (!Op::may_regroup(values)) [[unlikely]]
        return row_by_row<kWidth, 0>(carry, values, values);
    }
    const Pack prefixes = scan_pack<kWidth>(values);
    const Pack running = Op::combine(carry, prefixes);
    // Not taken from `running`, so that only one operation waits for the previous pack.
    carry = Op::combine(carry, repeat_row<kWidth, kValues - kWidth>(prefixes));
    return running;
  }

  template <int kWidth, int kFirst>
  static Pack row_by_row(Pack& carry, Pack values, Pack running) {
    if constexpr (kFirst >= kValues) {
      return running;
    } else {
      carry = Op::combine(carry, repeat_row<kWidth, kFirst>(values));
      running = shuffle(running, carry, [](int i) { return i < kFirst ? i : kValues + i; });
      return row_by_row<kWidth, kFirst + kWidth>(carry, values, running);
    }
  }

  /// A running value of the whole line, from one of its segment.
  static Pack after(Pack earlier_segments, Pack running) {
    return Guarded<Op> ? running : Op::combine(earlier_segments, running);
  }

  static constexpr int64_t place(int64_t index, int64_t size) {
    return kReverse ? size - kValues - index : index;
  }
  static constexpr int mirror(int lane) { return kReverse ? lane ^ (kValues - 1) : lane; }

  /// Each value's index in its pack.
  static Vec<int64_t> places() {
    return []<int... kLane>(std::integer_sequence<int, kLane...>) {
      return Vec<int64_t>{mirror(kLane)...};
    }(std::make_integer_sequence<int, kValues>{});
  }

  static Pack get(const void* array, int64_t index, int64_t size) {
    return load_pack(static_cast<const Value*>(array) + place(index, size));
  }
  static Pack get_or_identity(const void* array, int64_t index, int64_t size) {
    return array != nullptr ? get(array, index, size) : Op::identity();
  }
  static void put(void* array, int64_t index, int64_t size, Pack pack) {
    store_pack(static_cast<Value*>(array) + place(index, size), pack);
  }

  /// Value i of the result is value `source(i)` of the two packs, one after the other.
  template <class Source>
  static Pack shuffle(Pack first, Pack second, Source) {
    return shuffle_lanes(first, second, [](int lane) { return mirror(Source{}(mirror(lane))); });
  }

  template <int kWidth, int kFirst>
  static Pack repeat_row(Pack pack) {
    return shuffle(pack, pack, [](int i) { return kFirst + i % kWidth; });
  }

  /// Moves the values `kSteps` places later, and fills the gap from the same places of `filler`.
  template <int kSteps>
  static Pack delay(Pack filler, Pack pack) {
    return shuffle(filler, pack, [](int i) { return i < kSteps ? i : kValues + i - kSteps; });
  }

  template <int kSteps>
  static Pack scan_pack(Pack pack) {
    if constexpr (kSteps >= kValues) {
      return pack;
    } else {
      return scan_pack<2 * kSteps>(Op::combine(delay<kSteps>(Op::identity(), pack), pack));
    }
  }
};

/// The sweep for a problem's shape and direction. It prefetches the first `kArrays` upcoming ones.
template <Operation Op, int kArrays, bool kExclusive>
auto choose_sweep(const Problem& problem) {
  return problem.reverse ? Sweeper<Op, kArrays, true, kExclusive>::choose(problem)
                         : Sweeper<Op, kArrays, false, kExclusive>::choose(problem);
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
