// Signatures and types, as Python would write them.
#pragma once

#include <ATen/core/function_schema.h>

#include <string>

namespace hotops::graphs {

/// "List[int]"; a named tuple is "{a: Tensor, b: int}".
std::string type_text(const c10::Type& type);

/// "forward(x: Tensor, k: int=3) -> Tensor".
std::string signature_text(const c10::FunctionSchema& signature);

/// The names in a named tuple or a class, with their types. Empty for any other type.
std::vector<c10::Argument> fields_of(const c10::Type& type);

}  // namespace hotops::graphs
