// Everything that differs between the torch versions that we support.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <utility>

#define HOTOPS_TORCH_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

namespace hotops::registration {

template <class Node, class... Args>
auto make_node(Args&&... args) {
#if HOTOPS_TORCH_AT_LEAST(2, 13)
  return c10::make_intrusive<Node>(std::forward<Args>(args)...);
#else
  return std::shared_ptr<Node>(new Node(std::forward<Args>(args)...), torch::autograd::deleteNode);
#endif
}

/// Shows a finished node to the user's node creation hooks.
inline void announce_node([[maybe_unused]] const decltype(torch::autograd::Edge::function)& node) {
#if HOTOPS_TORCH_AT_LEAST(2, 14)
  torch::autograd::fire_node_creation_hooks(node);
#endif
}

}  // namespace hotops::registration
