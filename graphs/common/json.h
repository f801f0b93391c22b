// JSON as people save it.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace hotops::graphs {

/// Arrays become `any_list`s and objects `any_dict`s, in the text's order. Takes UTF-8, with the
/// NaN and Infinity that Python writes. Refuses a repeated key.
c10::IValue parse_json(std::string_view text, size_t longest_array = SIZE_MAX);

/// A look ahead of the parser, at the first place where more than `levels` arrays open in a row.
struct DeepArrayWatch {
  int levels = 0;
  /// Gets only the way to that place. An array on it ends there, and has None for its earlier
  /// items; an object has one key.
  std::function<void(const c10::IValue& outline)> see = nullptr;
};

/// As `parse_json` for a file, which may also be UTF-16 with a byte-order mark. Errors do not name
/// the file.
c10::IValue read_json_file(const std::filesystem::path& path, const DeepArrayWatch& watch = {});

}  // namespace hotops::graphs
