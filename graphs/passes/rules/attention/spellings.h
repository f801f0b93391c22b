// Small things that models spell in several ways.
#pragma once

#include <optional>
#include <vector>

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::attention {

using passes::is_call;

/// Whether the node is of that kind, or its in-place form, and has so many inputs.
bool is_call(const Node* node, Symbol kind, Symbol in_place, size_t inputs);

/// Stock's or ours, with the inputs (equation, tensors).
bool is_einsum(const Node* node);

/// The two dims of a `transpose`, in ascending order, if they are constants.
std::optional<std::pair<int64_t, int64_t>> swapped_dims(const Node* node);

/// Whether the value is a `reshape` to four dims of an `expand`, as repeated heads are.
bool is_repeated(const Value* value, const Match& match);

/// The number in a constant, or in a 0-d FP32 tensor that is made of one for a single use.
std::optional<double> fill_value(Value* value, const Match& match);

/// Whether all that becomes of an attention's result is that its heads are merged, so that nothing
/// can tell how it is laid out.
bool has_unseen_strides(Value* result, const Match& match);

}  // namespace hotops::graphs::passes::attention
