// Keeps a command from writing over a file that it reads.
#pragma once

#include <filesystem>

#include "graphs/driver/command.h"

namespace hotops::graphs::driver {

/// Throws InputError if `-o` or `--trace` names the file `input`, by any spelling or link.
void spare_input(const std::filesystem::path& input, const Options& options);

}  // namespace hotops::graphs::driver
