// Reads facts off the code in a TorchScript archive, for when libtorch cannot compile it. The code
// is printed by libtorch, so its layout is regular.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace hotops::graphs::source {

/// One name per call: `torch.relu(` gives aten::relu, and `ops.vision.nms(` gives vision::nms.
std::vector<std::string> operator_calls(std::string_view code);

/// The C++ classes that the code names, as torch.classes.NAMESPACE.NAME.
std::set<std::string> native_classes(std::string_view code);

/// The definition of class `name` in a file's code; empty if it has none.
std::string_view class_code(std::string_view code, std::string_view name);

/// Whether a class's list, such as `__parameters__`, holds `name`.
bool lists(std::string_view class_code, std::string_view list, std::string_view name);

/// Name to signature, without `self`.
std::map<std::string, std::string> methods(std::string_view class_code);

}  // namespace hotops::graphs::source
