// Which of our routes a rewritten model takes, and where its time goes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hotops/verify.h"

namespace hotops::graphs::verification {

/// Makes the call, and counts its routes and their reasons. It needs no profiler.
std::vector<Usage> routes_of(const Call& call);

/// Sums calls on several sets of arguments.
class ReachTally {
 public:
  void add_routes(const std::vector<Usage>& routes);
  void add_profile(const Profile& profile);
  Reach reach() const;

 private:
  // Here each `share` is still a time.
  std::map<std::string, Usage> routes_;
  std::map<std::string, Usage> left_;
  double total_ms_ = 0;
};

}  // namespace hotops::graphs::verification
