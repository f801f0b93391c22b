#pragma once

#include <cstdint>

namespace hotops::ops::cpu {

/// An array that is needed soon. Prefetching never faults, so an index may be out of bounds.
class Upcoming {
 public:
  /// Nothing: an address that stays in the cache. An unmapped one would walk the page table.
  [[gnu::always_inline]] Upcoming() : Upcoming("", 0) {}

  /// The array starts at element `first` of `data`.
  [[gnu::always_inline]] Upcoming(const void* data, int64_t element_size, int64_t first = 0)
      : address_(reinterpret_cast<uintptr_t>(data) + first * element_size), step_(element_size) {}

  [[gnu::always_inline]] void prefetch(int64_t index) const { __builtin_prefetch(at(index)); }

  /// Into the second-level cache, for more than the first holds.
  [[gnu::always_inline]] void prefetch_far(int64_t index) const {
    __builtin_prefetch(at(index), /*write=*/0, /*locality=*/2);
  }

 private:
  [[gnu::always_inline]] const void* at(int64_t index) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer, it could not leave its array.
    return reinterpret_cast<const void*>(address_ + index * step_);
  }

  uintptr_t address_;
  int64_t step_;
};

/// Prefetches `runs` runs of `bytes`, which start `pitch` bytes apart, so that their misses
/// overlap.
inline void prefetch_runs(const void* data, int64_t runs, int64_t pitch, int64_t bytes) {
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t byte = 0; byte < bytes; byte += 64) Upcoming(data, 1).prefetch(run * pitch + byte);
  }
}

}  // namespace hotops::ops::cpu
