// Holds a rewritten model against its original, and finds the cause if they differ.
#pragma once

#include <string>
#include <vector>

#include "graphs/driver/rewritten_file.h"

namespace hotops::graphs::driver {

struct Verification {
  /// The results agree, or float64 shows that the new one is no worse.
  bool verified = false;
  /// Why the new file must not be written, naming the output and the pass. Empty if it may be.
  std::string failure = {};
  std::string pass_at_fault = {};
  std::string device = {};
  std::vector<Difference> differences = {};
  /// The original's and the rewritten model's, if the results agree and anything was rewritten.
  std::vector<Latency> latencies = {};
  std::vector<std::string> notes = {};
};

/// Without inputs, this only checks that the file loads. Throws ModelError if the original raises.
Verification verify(RewrittenFile& rewritten, const Options& options, Console& console);

}  // namespace hotops::graphs::driver
