#include "ops/common/cpu/threads.h"

#include <ATen/Parallel.h>

#include <algorithm>

namespace hotops::ops::cpu {

int threads_for(int64_t elements) {
  constexpr int64_t kGrain = 16384;  // Takes a few microseconds, as waking a thread does.
  if (elements < 2 * kGrain || at::in_parallel_region()) return 1;
  return static_cast<int>(std::min<int64_t>(at::get_num_threads(), elements / kGrain));
}

int threads_for_sums(int64_t sums, int64_t terms) {
  // A multiply-add takes about a sixteenth as long as an element of a plain pass.
  return threads_for(sums * (1 + std::min<int64_t>(terms, 1 << 16) / 16));
}

void on_threads(int threads, c10::function_ref<void(int)> task) {
  if (threads == 1) return task(0);
  at::parallel_for(0, threads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t thread = begin; thread < end; ++thread) task(static_cast<int>(thread));
  });
}

}  // namespace hotops::ops::cpu
