// hotops bench --clients: a model's throughput and latency while several threads call it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graphs/driver/command.h"

namespace hotops::graphs::driver {

/// What the calling threads work on. Each has its own inputs, with equal values. They share
/// `model`, unless it changes its own state: each then loads a copy from `path`.
class ClientJobs {
 public:
  ClientJobs(const Model& model, const std::filesystem::path& path, const Options& options);

  /// For time_calls; this object must outlive it.
  Call call() const;
  const std::vector<std::string>& changed_state() const { return changed_state_; }

 private:
  std::vector<std::string> changed_state_;
  std::vector<Model> models_;
  std::vector<Arguments> arguments_;
};

struct ClientsReport {
  int64_t count;
  Latency latency;
  std::vector<std::string> changed_state;
};

Json to_json(const ClientsReport& report);
void print_clients(const ClientsReport& report, Console& console);

}  // namespace hotops::graphs::driver
