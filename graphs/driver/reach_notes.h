// Says in plain words what a check left unexercised, and how to exercise it.
#pragma once

#include <string>
#include <vector>

#include "hotops/verify.h"

namespace hotops::graphs::driver {

/// `operators` are those of ours in the model's code.
std::vector<std::string> reach_notes(const Reach& reach, c10::Device device,
                                     const std::set<std::string>& operators);

}  // namespace hotops::graphs::driver
