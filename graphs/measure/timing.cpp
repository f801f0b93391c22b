#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "graphs/common/text.h"
#include "graphs/model/runtime.h"
#include "hotops/bench.h"

namespace hotops::graphs {
namespace {

constexpr double kDefaultBudgetMs = 1000;
constexpr int64_t kFewestRounds = 10;
constexpr int64_t kMostRounds = 10'000;

/// Two equal models may differ by this much throughout, from where their memory happens to lie.
constexpr double kLeastSlowdown = 1.03;

double time_one_call(const Call& call, c10::Device device) {
  const auto start = std::chrono::steady_clock::now();
  call();
  synchronize(device);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

Latency latency_of(std::vector<double> times) {
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const auto quantile = [&](double q) {
    const double position = q * (count - 1), below = std::floor(position);
    return std::lerp(times[static_cast<size_t>(below)],
                     times[static_cast<size_t>(std::ceil(position))], position - below);
  };
  return {.iterations = std::ssize(times),
          .median_ms = quantile(0.5),
          .mean_ms = std::accumulate(times.begin(), times.end(), 0.0) / count,
          .min_ms = times.front(),
          .p90_ms = quantile(0.9),
          .p99_ms = quantile(0.99),
          .max_ms = times.back(),
          .p10_ms = quantile(0.1)};
}

}  // namespace

std::vector<Latency> time_calls(const std::vector<Call>& calls, c10::Device device,
                                const TimingOptions& options) {
  if (options.iterations.value_or(1) < 1) refuse("timing needs at least one iteration");
  synchronize(device);
  std::vector<std::vector<double>> warmups(calls.size());
  for (int64_t round = 0; round < options.warmup; ++round) {
    if (options.progress) options.progress("warming up", round, options.warmup);
    for (size_t i = 0; i < calls.size(); ++i) warmups[i].push_back(time_one_call(calls[i], device));
  }
  std::vector<std::vector<double>> times(calls.size());
  int64_t rounds = options.iterations.value_or(kFewestRounds);
  double spent_ms = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    if (options.progress) options.progress("timing", round, rounds);
    for (size_t turn = 0; turn < calls.size(); ++turn) {
      const size_t i = (turn + round) % calls.size();  // Each goes first as often.
      spent_ms += times[i].emplace_back(time_one_call(calls[i], device));
    }
    if (!options.iterations) {
      const double affordable = kDefaultBudgetMs / spent_ms * static_cast<double>(round + 1);
      rounds = static_cast<int64_t>(std::clamp<double>(affordable, kFewestRounds, kMostRounds));
    }
  }
  std::vector<Latency> latencies(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    latencies[i] = latency_of(times[i]);
    latencies[i].warmup_ms = warmups[i];
  }
  return latencies;
}

bool is_slower(const Latency& latency, const Latency& other) {
  return std::min(latency.iterations, other.iterations) >= kFewestCallsToJudge &&
         latency.p10_ms > other.p90_ms && latency.median_ms > kLeastSlowdown * other.median_ms;
}

}  // namespace hotops::graphs
