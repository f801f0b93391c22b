// What the passes share about TorchScript's graphs.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <optional>
#include <vector>

namespace hotops::graphs::passes {

using c10::Symbol;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;
namespace aten = c10::aten;
namespace prim = c10::prim;

inline const Symbol kCumsum = Symbol::fromQualString("hotops::cumsum");
inline const Symbol kMaskedCumsum = Symbol::fromQualString("hotops::masked_cumsum");
inline const Symbol kSwish = Symbol::fromQualString("hotops::swish");
inline const Symbol kSwiglu = Symbol::fromQualString("hotops::swiglu");
inline const Symbol kMatmul = Symbol::fromQualString("hotops::matmul");
inline const Symbol kLinear = Symbol::fromQualString("hotops::linear");

/// Every node in program order, with those of nested blocks and of forked graphs.
std::vector<Node*> all_nodes(Graph& graph);

/// The value of a real constant. Tracing turns a number into a 0-d tensor, which counts too.
std::optional<double> constant_number(const Value* value);

/// Inserts a cast of `x` to the dtype that it has after arithmetic with `number`. For a floating
/// `x` that is a no-op, but a graph does not tell its dtypes.
Value* insert_promotion(Value* x, Value* number);

}  // namespace hotops::graphs::passes
