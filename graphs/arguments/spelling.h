// The text that stands for tensors: FILE[#KEY][:DTYPE] and GENERATOR:SHAPE[...][:DTYPE].
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <optional>
#include <string>

namespace hotops::graphs {

/// Reads the file that `text` names, relative to `folder`; nothing if there is no such file. A
/// floating-point dtype leaves the integer and bool tensors of a file with several as they are.
std::optional<c10::IValue> read_spelled_file(const std::string& text,
                                             const std::filesystem::path& folder = {});

/// Runs the generator that `text` names; nothing if it names none.
std::optional<c10::IValue> generate(const std::string& text, c10::Device device);

[[noreturn]] void refuse_spelling(const std::string& text);

}  // namespace hotops::graphs
