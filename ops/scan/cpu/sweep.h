// The sweep stage, for any associative operation.
//
// There are no partial vectors: a pack runs over the end of a row or line, and the work that
// follows overwrites what it wrote there.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "ops/common/cpu/simd.h"
#include "ops/scan/cpu/stages.h"

namespace hotops::ops::scan::cpu::HOTOPS_ISA {

using namespace ops::cpu::HOTOPS_ISA;

static_assert(2 * kVectorBytes <= kValuePadding, "a vector of floats becomes two of doubles");

template <class Op>
concept Operation = requires(typename Op::Pack pack) {
  // One running value: an 8-byte number, or a pair of them.
  requires sizeof(typename Op::Value) == 8 || sizeof(typename Op::Value) == 16;
  // A `Vec` of 8-byte lanes, which holds as many values as fit.
  requires sizeof(pack) == kVectorBytes && sizeof(pack[0]) == 8;
  { Op::identity() } -> std::same_as<typename Op::Pack>;
  // combine(earlier, later) must be associative. It need not commute.
  { Op::combine(pack, pack) } -> std::same_as<typename Op::Pack>;
};

/// Indices count in the direction of the scan. Only `place` and `shuffle` know which that is.
template <Operation Op, int kArrays, bool kReverse, bool kExclusive>
class Sweeper {
  using Value = typename Op::Value;
  using Pack = typename Op::Pack;
  static constexpr int kValues = kLanes<Value>;

 public:
  static auto choose(int64_t inner) -> void (*)(const Sweep&) {
    if constexpr (kValues > 2) {
      if (inner == 2) return along<2>;
    }
    return inner == 1 ? along<1> : across;
  }

 private:
  /// SIMD across the columns: each lane runs down one of them.
  [[gnu::flatten]] static void across(const Sweep& sweep) {
    const auto [in, out, lines, rows, width, before_segment, before_tile, after_tile, upcoming,
                pitch] = sweep;
    const int64_t size = lines * rows * width;
    const int64_t extent = (lines * rows - 1) * pitch + width;
    for (int64_t line = 0; line < size; line += rows * width) {
      // The last pack first, since it runs over into the others' columns.
      for (int64_t column = (width - 1) & -kValues; column >= 0; column -= kValues) {
        const Pack offset = get_or_identity(before_segment, column, width);
        Pack carry = get_or_identity(before_tile, column, width);
        for (int64_t row = 0, i = line + column; row < rows; ++row, i += width) {
          for (int k = 0; k < kArrays; ++k)
            upcoming[k].prefetch(place(line + row * pitch + column, extent));
          const Pack next = Op::combine(carry, get(in, i, size));
          put(out, i, size, Op::combine(offset, kExclusive ? carry : next));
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
    const Pack start = repeat_row<kWidth, 0>(get_or_identity(before_tile, 0, kWidth));
    Pack carry = start;
    for (int64_t line = 0; line < size; line += rows * kWidth) {
      carry = start;
      for (int64_t i = line; i < line + rows * kWidth; i += kValues) {
        for (int k = 0; k < kArrays; ++k) upcoming[k].prefetch(place(i, size));
        const Pack prefixes = scan_pack<kWidth>(get(in, i, size));
        const Pack running = Op::combine(carry, prefixes);
        put(out, i, size,
            Op::combine(offset, kExclusive ? delay<kWidth>(carry, running) : running));
        // Not taken from `running`, so that only one operation waits for the previous pack.
        carry = Op::combine(carry, repeat_row<kWidth, kValues - kWidth>(prefixes));
      }
    }
    if (after_tile != nullptr) put(after_tile, 0, kWidth, carry);
  }

  static constexpr int64_t place(int64_t index, int64_t size) {
    return kReverse ? size - kValues - index : index;
  }
  static Pack get(const void* array, int64_t index, int64_t size) {
    return load<Pack>(static_cast<const Value*>(array) + place(index, size));
  }
  static Pack get_or_identity(const void* array, int64_t index, int64_t size) {
    return array != nullptr ? get(array, index, size) : Op::identity();
  }
  static void put(void* array, int64_t index, int64_t size, Pack pack) {
    store(static_cast<Value*>(array) + place(index, size), pack);
  }

  /// Value i of the result is value `source(i)` of the two packs, one after the other.
  template <class Source>
  static Pack shuffle(Pack first, Pack second, Source) {
    constexpr auto lane_of = [](int lane) {
      constexpr int kWords = sizeof(Value) / 8;
      constexpr auto mirror = [](int i) { return kReverse ? i ^ (kValues - 1) : i; };
      return mirror(Source{}(mirror(lane / kWords))) * kWords + lane % kWords;
    };
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(first, second, lane_of(kLane)...);
    }(std::make_integer_sequence<int, kVectorBytes / 8>{});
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

/// The sweep for a problem's width and direction. It prefetches the first `kArrays` upcoming ones.
template <Operation Op, int kArrays>
auto choose_sweep(const Problem& problem) {
  const auto choose = problem.reverse
                          ? (problem.exclusive ? Sweeper<Op, kArrays, true, true>::choose
                                               : Sweeper<Op, kArrays, true, false>::choose)
                          : (problem.exclusive ? Sweeper<Op, kArrays, false, true>::choose
                                               : Sweeper<Op, kArrays, false, false>::choose);
  return choose(problem.inner);
}

}  // namespace hotops::ops::scan::cpu::HOTOPS_ISA
