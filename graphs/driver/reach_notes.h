// Says in plain words what a check left unexercised, and how to exercise it.
#pragma once

#include <string>
#include <vector>

#include "hotops/verify.h"

namespace hotops::graphs::driver {

std::vector<std::string> reach_notes(const Reach& reach, c10::Device device, bool has_rewrites);

}  // namespace hotops::graphs::driver
