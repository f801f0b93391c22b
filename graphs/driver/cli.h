// The `hotops` command, callable in-process.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace hotops::graphs::driver {

/// Runs the command line `words`, which leaves out the program's name. Returns the exit status.
int run_cli(std::vector<std::string> words, std::ostream& out, std::ostream& err,
            bool err_is_terminal = false);

}  // namespace hotops::graphs::driver
