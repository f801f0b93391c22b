// JSON as people save it.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace hotops::graphs {

/// Arrays become `any_list`s and objects `any_dict`s, in the text's order. Takes UTF-8, with the
/// NaN and Infinity that Python writes. Refuses a repeated key.
c10::IValue parse_json(std::string_view text, size_t longest_array = SIZE_MAX);

/// The same for a file, which may also be UTF-16 with a byte-order mark. Errors do not name it.
c10::IValue read_json_file(const std::filesystem::path& path);

}  // namespace hotops::graphs
