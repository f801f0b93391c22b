// JSON as people save it.
#pragma once

#include <ATen/core/ivalue.h>

#include <string_view>

namespace hotops::graphs {

/// Arrays become `any_list`s and objects `any_dict`s, in the text's order. Takes UTF-8 and UTF-16,
/// a byte-order mark, and the NaN and Infinity that Python writes. Refuses a repeated key.
c10::IValue parse_json(std::string_view text);

}  // namespace hotops::graphs
