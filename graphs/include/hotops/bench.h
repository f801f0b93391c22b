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

struct TimingOptions {
  /// The graph executor profiles a model's first call and optimizes it during the second.
  int64_t warmup = 5;
  /// By default, enough rounds to fill about a second, and 10 to 10,000.
  std::optional<int64_t> iterations = std::nullopt;
  /// Told before each round, warm-up included, how far the work is.
  std::function<void(const char* phase, int64_t done, int64_t total)> progress = nullptr;
};

/// Wall-clock time from an idle device to an idle device.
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
};

inline constexpr int64_t kFewestCallsToJudge = 5;

/// Whether `latency` is over 3% above `other`, and beyond the spread of the two: nine in ten of its
/// calls took longer than nine in ten of the other's. Too few calls show nothing.
bool is_slower(const Latency& latency, const Latency& other);

/// One Latency per call. The calls take turns, so that drift affects them alike.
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
