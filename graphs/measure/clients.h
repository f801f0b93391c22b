// Times calls that several threads make at once, as a server's workers do.
#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <vector>

#include "hotops/bench.h"

namespace hotops::graphs {

/// Throws InputError unless the device can have that many clients.
void check_clients(int64_t count, c10::Device device);

/// How long the clients keep calling: for `ms`, but within these counts of calls in all.
struct Stint {
  int64_t fewest_calls;
  int64_t most_calls;
  double ms;
};

/// The times of calls, and the time that passed while the timed ones were made.
struct CallTimes {
  std::vector<double> warmup_ms = {};
  std::vector<double> timed_ms = {};
  double elapsed_ms = 0;
};

class Clients {
 public:
  Clients(int64_t count, c10::Device device);

  /// Starts the threads, lets each warm up, times their calls and adds those to `times`. The first
  /// exception in any thread stops them all, and is thrown here.
  void time(const Call& call, int64_t warmup, const Stint& stint, CallTimes& times) const;

 private:
  std::vector<std::optional<c10::Stream>> streams_;  // One for each client; empty on a CPU.
};

}  // namespace hotops::graphs
