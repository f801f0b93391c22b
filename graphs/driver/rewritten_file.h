// The rewritten model of `hotops optimize`, saved, but not yet under its name.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "graphs/common/atomic_file.h"
#include "graphs/driver/command.h"
#include "hotops/optimize.h"

namespace hotops::graphs::driver {

class RewrittenFile {
 public:
  /// Loads the model afresh, so that no run has changed its state, and lets go of it once saved.
  RewrittenFile(const Options& options, std::vector<std::string> passes, Console& console);

  const std::vector<std::string>& passes() const { return passes_; }
  const OptimizeReport& report() const { return report_; }
  /// Those of our operators that its methods call.
  const std::set<std::string>& operators() const { return operators_; }
  const std::filesystem::path& staged() { return file_.staged(); }
  void commit() { file_.commit(); }

 private:
  AtomicFile file_;
  std::vector<std::string> passes_;
  OptimizeReport report_;
  std::set<std::string> operators_;
};

}  // namespace hotops::graphs::driver
