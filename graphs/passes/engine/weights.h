// The little that a loaded model tells about its tensors: graphs carry no shapes or dtypes, but
// parameters and constants do.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <map>
#include <string>
#include <utility>

#include "graphs/passes/engine/ir.h"

namespace hotops::graphs::passes {

class Weights {
 public:
  explicit Weights(const torch::jit::Module& model);

  /// Whether `value` is a dense floating-point parameter or constant with `rank` dims, or the
  /// transpose of one, in every module that shares its graph.
  bool is_weight(const Value* value, int64_t rank) const;

 private:
  std::map<std::pair<const c10::Type*, std::string>, int64_t> parameter_ranks_;
};

}  // namespace hotops::graphs::passes
