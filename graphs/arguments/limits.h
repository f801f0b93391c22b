// The limits that depend on a parameter's type.
#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

namespace hotops::graphs {

/// "x.0", for messages. Each element gets one, so a long key from a file is cut short.
std::string part_name(const std::string& name, const c10::IValue& key);

/// Whether the type is a list or has one inside.
bool has_list(const c10::Type& type);

/// Refuses a tensor that would unfold to too many values for a parameter that is a list. One that
/// takes no memory, such as one of shape [10^12, 0], may still have many rows.
void check_listed_size(c10::IntArrayRef shape, const c10::Type& parameter, const std::string& name);

/// The shape of nested lists, by the first at each level. Refuses one that no tensor may have.
std::vector<int64_t> literal_shape(const c10::IValue& value, const std::string& name);

/// Makes both checks throughout an outline: a value whose tensors need have no data, and whose
/// lists may be cut short. Whatever does not fit the type is passed over.
void check_outline(const c10::IValue& outline, const c10::Type& type, const std::string& name);

}  // namespace hotops::graphs
