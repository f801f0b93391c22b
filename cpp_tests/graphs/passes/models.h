// Small TorchScript models for the passes' tests.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <string>
#include <vector>

#include "graphs/passes/engine/pass.h"

namespace hotops::testing {

using torch::jit::Module;

/// A module with a 4 x 4 parameter `w`, a parameter `b` of 4, and the methods in `source`.
/// These can call `hotops.NAME`, and `careless.NAME` for a library that a test defines.
Module model_with(const std::string& source);

/// The source of `forward(self, x, y, m, k: int = 1, f: float = 1.5)`, given its unindented body.
std::string forward_source(const std::string& body);

/// Fresh, equal inputs for that method: x and y of 4 x 4, and a bool mask m. Those of int8
/// are large enough for sums and products to wrap around.
std::vector<c10::IValue> forward_inputs(c10::ScalarType dtype, c10::Device device = at::kCPU);

Module saved_and_loaded(const Module& model, c10::Device device = at::kCPU);

/// The hotops operators that a method reaches, in order, with what is fused into each:
/// "linear+bias+relu masked_cumsum+reverse".
std::string hotops_calls(const Module& model, const std::string& method = "forward");

/// Expects the same dtypes, shapes and values in two results, to within rounding.
void expect_same(const c10::IValue& actual, const c10::IValue& expected);

/// The same for two models' results, in eval mode and then in training with equal random draws.
void expect_same_in_both_modes(Module& actual, Module& expected);

struct RewriteCase {
  std::string body;
  std::string calls;  ///< `hotops_calls` afterwards
};

/// Expects each body to be rewritten as given, and no further by a second go. For floating and
/// integer inputs, wherever the original returns, the result and the inputs must end up the same.
void expect_rewrites(const std::vector<RewriteCase>& cases,
                     const graphs::passes::Passes& passes = graphs::passes::all_passes());

}  // namespace hotops::testing
