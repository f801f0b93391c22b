// Times and profiles calls.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace hotops::graphs {

using Call = std::function<void()>;

inline constexpr int64_t kMostClients = 256;
/// Torch has this many streams to hand out on each GPU.
inline constexpr int64_t kMostGpuClients = 32;

struct TimingOptions {
  /// The graph executor profiles a model's first call and optimizes it during the second.
  int64_t warmup = 5;
  /// By default, enough rounds to fill about a second, and 10 to 10,000.
  std::optional<int64_t> iterations = std::nullopt;
  /// Told before each round, warm-up included, how far the work is.
  std::function<void(const char* phase, int64_t done, int64_t total)> progress = nullptr;
  /// Above 1, this many new threads make the same call at once, each again as soon as its last has
  /// finished. They start with the caller's thread-local modes, and on a GPU each has its own
  /// stream. Each makes `warmup` calls, and on average `iterations` timed ones.
  int64_t clients = 1;
};

/// Within a call that `time_calls` makes: which client makes it, from 0. Choose its inputs by this.
int64_t client_index();

/// Wall-clock time from an idle device to an idle device; with several clients, the same for the
/// client's own stream.
struct Latency {
  int64_t iterations = 0;
  double median_ms = 0;
  double mean_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  double max_ms = 0;
  double p10_ms = 0;
  std::vector<double> warmup_ms = {};  ///< of each call before the timed ones
  double calls_per_second = 0;         ///< of all clients together
};

inline constexpr int64_t kFewestCallsToJudge = 5;

/// Whether `latency` is over 3% above `other`, and beyond the spread of the two: nine in ten of its
/// calls took longer than nine in ten of the other's. Too few calls show nothing.
bool is_slower(const Latency& latency, const Latency& other);

/// One Latency per call. The calls take turns, so that drift affects them alike. An exception in a
/// call stops all clients, and is thrown from here.
std::vector<Latency> time_calls(const std::vector<Call>& calls, c10::Device device,
                                const TimingOptions& options = {});

/// The time under one operator that the model calls itself.
struct OperatorCost {
  std::string name;
  std::vector<std::string> routes = {};  ///< the hotops routes that it took
  int64_t calls = 0;
  double host_ms = 0;
  double device_ms = 0;  ///< in the GPU kernels that it launched
};

struct Profile {
  int64_t peak_bytes = 0;  ///< of tensors on the device, above what it held before the call
  std::vector<OperatorCost> operators;  ///< costliest first
  /// Our routes, each with the time under it, less that in the routes that it calls.
  std::vector<OperatorCost> routes = {};
};

/// Profiles one call. With `trace`, also writes a file that Perfetto opens.
Profile profile_call(const Call& call, c10::Device device,
                     const std::optional<std::filesystem::path>& trace = std::nullopt);

}  // namespace hotops::graphs
