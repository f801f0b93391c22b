#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "graphs/common/text.h"
#include "graphs/measure/clients.h"
#include "graphs/model/runtime.h"
#include "hotops/bench.h"

namespace hotops::graphs {
namespace {

constexpr double kDefaultBudgetMs = 1000;
constexpr int64_t kFewestRounds = 10;
constexpr int64_t kMostRounds = 10'000;
/// More than can ever finish, and few enough to be multiplied by the number of clients.
constexpr int64_t kMostIterations = INT64_MAX / 2 / kMostClients;

/// Two equal models may differ by this much throughout, from where their memory happens to lie.
constexpr double kLeastSlowdown = 1.03;

double time_one_call(const Call& call, c10::Device device) {
  const auto start = std::chrono::steady_clock::now();
  call();
  synchronize(device);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

Latency latency_of(const CallTimes& measured) {
  std::vector<double> times = measured.timed_ms;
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
          .p10_ms = quantile(0.1),
          .warmup_ms = measured.warmup_ms,
          .calls_per_second = 1000 * count / measured.elapsed_ms};
}

std::vector<CallTimes> time_on_this_thread(const std::vector<Call>& calls, c10::Device device,
                                           const TimingOptions& options) {
  std::vector<CallTimes> times(calls.size());
  for (int64_t round = 0; round < options.warmup; ++round) {
    if (options.progress) options.progress("warming up", round, options.warmup);
    for (size_t i = 0; i < calls.size(); ++i) {
      times[i].warmup_ms.push_back(time_one_call(calls[i], device));
    }
  }
  int64_t rounds = options.iterations.value_or(kFewestRounds);
  double spent_ms = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    if (options.progress) options.progress("timing", round, rounds);
    for (size_t turn = 0; turn < calls.size(); ++turn) {
      const size_t i = (turn + round) % calls.size();  // Each goes first as often.
      const double ms = times[i].timed_ms.emplace_back(time_one_call(calls[i], device));
      times[i].elapsed_ms += ms;
      spent_ms += ms;
    }
    if (!options.iterations) {
      const double affordable = kDefaultBudgetMs / spent_ms * static_cast<double>(round + 1);
      rounds = static_cast<int64_t>(std::clamp<double>(affordable, kFewestRounds, kMostRounds));
    }
  }
  return times;
}

/// Calls that are compared must not compete for the device, so each has all clients for a stint,
/// in the order A B B A. More and shorter stints would leave clients idle at each of their ends.
std::vector<CallTimes> time_on_clients(const std::vector<Call>& calls, c10::Device device,
                                       const TimingOptions& options) {
  const Clients clients(options.clients, device);
  const int64_t count = std::ssize(calls), rounds = count > 1 ? 2 : 1, stints = rounds * count;
  std::vector<CallTimes> times(count);
  for (int64_t done = 0; done < stints; ++done) {
    if (options.progress) options.progress("timing the clients", done, stints);
    const bool is_first_round = done < count;
    const auto share = [&](int64_t by_default) {
      const int64_t total =
          options.clients * std::min(options.iterations.value_or(by_default), kMostIterations);
      return is_first_round ? total / rounds : total - total / rounds;
    };
    const Stint stint{share(kFewestRounds), share(kMostRounds),
                      kDefaultBudgetMs / static_cast<double>(stints)};
    const int64_t i = is_first_round ? done : stints - 1 - done;
    clients.time(calls[i], options.warmup, stint, times[i]);
  }
  return times;
}

}  // namespace

std::vector<Latency> time_calls(const std::vector<Call>& calls, c10::Device device,
                                const TimingOptions& options) {
  if (options.iterations.value_or(1) < 1) refuse("timing needs at least one iteration");
  synchronize(device);
  const auto time = options.clients == 1 ? time_on_this_thread : time_on_clients;
  std::vector<Latency> latencies;
  std::ranges::transform(time(calls, device, options), std::back_inserter(latencies), latency_of);
  return latencies;
}

bool is_slower(const Latency& latency, const Latency& other) {
  return std::min(latency.iterations, other.iterations) >= kFewestCallsToJudge &&
         latency.p10_ms > other.p90_ms && latency.median_ms > kLeastSlowdown * other.median_ms;
}

}  // namespace hotops::graphs
