// How a package's flat lists of tensors map to nested arguments and results.
#pragma once

#include <ATen/core/function_schema.h>

#include <optional>
#include <string>
#include <vector>

#include "hotops/arguments.h"

namespace hotops::graphs {

class CallSpec {
 public:
  /// Takes the two trees as torch.utils._pytree serializes them.
  CallSpec(std::string_view inputs, std::string_view outputs);
  /// Finds them in the C++ that AOTInductor generates.
  static std::optional<CallSpec> from_source(std::string_view code);

  /// Export keeps no names for positional arguments, so they are arg0, arg1 and so on. It does not
  /// say which were tensors, so all are optional.
  c10::FunctionSchema signature(const std::string& name) const;

  std::vector<at::Tensor> flat_inputs(const Arguments& arguments) const;
  c10::IValue result(const std::vector<at::Tensor>& flat_outputs) const;

  struct Tree {
    enum class Kind { kLeaf, kTuple, kList, kDict } kind = Kind::kLeaf;
    std::vector<Tree> children = {};
    std::vector<c10::IValue> keys = {};  ///< of a dictionary
  };

 private:
  Tree parameters_;  // a dictionary
  Tree result_;
};

}  // namespace hotops::graphs
