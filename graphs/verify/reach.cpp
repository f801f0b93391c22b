#include "graphs/verify/reach.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <mutex>

#include "graphs/measure/routes.h"

namespace hotops::graphs::verification {
namespace {

constexpr size_t kOperatorsLeft = 8;

/// A callback cannot carry state of its own.
struct RouteLog {
  std::mutex in_use;
  std::mutex writing;  // Forks and backward passes call back from other threads.
  std::map<std::string, Usage> routes;
} route_log;

Usage& entry(std::map<std::string, Usage>& usages, const std::string& name) {
  return usages.try_emplace(name, Usage{name}).first->second;
}

std::unique_ptr<at::ObserverContext> log_route(const at::RecordFunction& range) {
  if (!std::string_view(range.name()).starts_with("hotops::")) return nullptr;
  const std::scoped_lock lock(route_log.writing);
  Usage& route = entry(route_log.routes, range.name());
  ++route.calls;
  if (!range.inputs().empty() && range.inputs()[0].isString()) {
    ++route.reasons[range.inputs()[0].toStringRef()];
  }
  return nullptr;
}

std::vector<Usage> costliest_first(const std::map<std::string, Usage>& usages, double total_ms) {
  std::vector<Usage> sorted;
  sorted.reserve(usages.size());
  for (const auto& [name, usage] : usages) {
    sorted.push_back(usage);
    sorted.back().share = total_ms > 0 ? usage.share / total_ms : 0;
  }
  std::ranges::stable_sort(sorted, std::greater(), &Usage::share);
  return sorted;
}

}  // namespace

Calls calls_of(const Call& call) {
  const std::scoped_lock lock(route_log.in_use);
  route_log.routes.clear();
  const at::CallbackHandle handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(log_route).needsInputs(true));
  const auto remove = c10::make_scope_exit([&] { at::removeCallback(handle); });
  call();
  const std::scoped_lock reading(route_log.writing);
  return route_log.routes;
}

void ReachTally::add_calls(const Calls& calls) {
  for (const auto& [name, route] : calls) {
    if (!is_route(name)) {
      operators_.insert(name);
      continue;
    }
    Usage& sum = entry(routes_, route.name);
    sum.calls += route.calls;
    for (const auto& [reason, count] : route.reasons) sum.reasons[reason] += count;
  }
}

void ReachTally::add_profile(const Profile& profile) {
  const auto time = telling_time(profile);
  for (const OperatorCost& route : profile.routes) {
    total_ms_ += route.*time;
    // Only routes that the compared calls took count as checked.
    if (routes_.contains(route.name)) routes_.at(route.name).share += route.*time;
  }
  for (const OperatorCost& cost : profile.operators) {
    if (!cost.routes.empty() || cost.name.starts_with("hotops::")) continue;
    total_ms_ += cost.*time;
    Usage& sum = entry(left_, cost.name);
    sum.calls += cost.calls;
    sum.share += cost.*time;
  }
}

Reach ReachTally::reach() const {
  Reach reach{.routes = costliest_first(routes_, total_ms_),
              .left = costliest_first(left_, total_ms_),
              .operators = operators_};
  reach.left.resize(std::min(reach.left.size(), kOperatorsLeft));
  reach.ran_our_kernels = !std::ranges::all_of(reach.routes, is_stock_route, &Usage::name);
  return reach;
}

}  // namespace hotops::graphs::verification
