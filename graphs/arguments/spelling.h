// The text that stands for tensors: FILE[#KEY][:DTYPE] and GENERATOR:SHAPE[...][:DTYPE], either of
// which may end in :grad.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <optional>
#include <string>

#include "graphs/tensor_files/formats.h"
#include "hotops/arguments.h"

namespace hotops::graphs {

/// Reads the file that `text` names, relative to `folder`; nothing if there is no such file. A
/// floating-point dtype leaves the integer and bool tensors of a file with several as they are.
/// With Extent::kShapes, the content is as `read_tensor_shapes` gives it.
std::optional<c10::IValue> read_spelled_file(const std::string& text,
                                             const std::filesystem::path& folder,
                                             const FileObserver& on_file,
                                             Extent extent = Extent::kData);

/// Runs the generator that `text` names; nothing if it names none. `check` sees the shape first.
std::optional<c10::IValue> generate(const std::string& text, c10::Device device,
                                    const std::function<void(c10::IntArrayRef)>& check);

/// A JSON literal or Python's word for one; other text stays a string.
c10::IValue parse_literal(const std::string& text);

/// What comes before the ":grad" in which `text` ends; nothing if it has another end.
std::optional<std::string> before_grad(const std::string& text);

/// Makes the floating-point and complex tensors in `value` require gradients. Refuses `text`, its
/// spelling, if there are none.
void require_grad(const c10::IValue& value, const std::string& text);

[[noreturn]] void refuse_spelling(const std::string& text);

}  // namespace hotops::graphs
