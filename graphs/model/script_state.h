// Finds the places where TorchScript code writes to its own module.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <set>
#include <string>
#include <vector>

namespace hotops::graphs {

/// The attributes that these nodes of inlined methods assign, or change in place directly or
/// through a view, by names such as "state.decoder.cache".
std::set<std::string> written_state(const std::vector<torch::jit::Node*>& nodes);

}  // namespace hotops::graphs
