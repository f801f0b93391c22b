// Verifies the file that `hotops optimize` is about to write, on the command line's inputs.
#pragma once

#include <string>
#include <vector>

#include "graphs/driver/rewritten_file.h"
#include "hotops/verify.h"

namespace hotops::graphs::driver {

struct FileVerification : Verification {
  /// What to call each set of arguments. Empty if no inputs were given.
  std::vector<std::string> argument_sets = {};
};

/// Without inputs, this only checks that the file loads. Throws ModelError if the original raises.
FileVerification verify_file(RewrittenFile& rewritten, const Options& options, Console& console);

}  // namespace hotops::graphs::driver
