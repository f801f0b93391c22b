#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "ops/common/cpu/range.h"

namespace hotops::ops::cpu {

/// Hands out each of 0 to `count` - 1 once. A thread goes through a part of its own, in order, and
/// then helps with the others', so that a slow core holds up no one for long.
class SharedRange {
 public:
  SharedRange(int64_t count, int threads) : all_{0, count}, parts_(threads) {}

  template <class Use>
  void take(int thread, Use use) {
    const int64_t threads = std::ssize(parts_);
    for (int64_t turn = 0; turn < threads; ++turn) {
      const int64_t owner = (thread + turn) % threads;
      const Range part = all_.part(owner, threads);
      std::atomic<int64_t>& taken = parts_[owner].taken;
      // Reading first spares the finished parts a write by every thread.
      while (taken < part.size()) {
        if (const int64_t index = part.begin + taken++; index < part.end) use(index);
      }
    }
  }

 private:
  struct alignas(64) Part {  // A cache line each.
    std::atomic<int64_t> taken = 0;
  };

  Range all_;
  std::vector<Part> parts_;
};

}  // namespace hotops::ops::cpu
