// Which of our routes a rewritten model takes, and where its time goes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "hotops/verify.h"

namespace hotops::graphs::verification {

/// Our operators and their routes, by name.
using Calls = std::map<std::string, Usage>;

/// Makes the call, and counts those and the routes' reasons. It needs no profiler.
Calls calls_of(const Call& call);

/// Sums calls on several sets of arguments.
class ReachTally {
 public:
  void add_calls(const Calls& calls);
  void add_profile(const Profile& profile);
  Reach reach() const;

 private:
  // Here each `share` is still a time.
  std::map<std::string, Usage> routes_;
  std::map<std::string, Usage> left_;
  std::set<std::string> operators_;
  double total_ms_ = 0;
};

}  // namespace hotops::graphs::verification
