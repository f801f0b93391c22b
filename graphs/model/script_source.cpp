#include "graphs/model/script_source.h"

#include <algorithm>
#include <cctype>

#include "graphs/common/text.h"

namespace hotops::graphs::source {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

/// The dotted names outside string literals, each with the parenthesis that follows it, if any.
std::vector<std::string_view> dotted_names(std::string_view code) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; };
  std::vector<std::string_view> names;
  bool quoted = false;
  while (!code.empty()) {
    size_t length = quoted ? 0 : std::ranges::find_if_not(code, in_name) - code.begin();
    if (length > 0) {
      names.push_back(code.substr(0, length + (code.substr(length, 1) == "(" ? 1 : 0)));
    } else {
      quoted ^= code[0] == '"';
      length = code[0] == '\\' ? 2 : 1;
    }
    code.remove_prefix(std::min(length, code.size()));
  }
  return names;
}

}  // namespace

std::vector<std::string> operator_calls(std::string_view code) {
  std::vector<std::string> calls;
  for (const std::string_view name : dotted_names(code)) {
    if (!name.ends_with('(')) continue;
    const auto dots = std::ranges::count(name, '.');
    if (name.starts_with("torch.") && dots == 1 && name != "torch.device(") {
      calls.push_back("aten::" + std::string(between(name, ".", "(")));
    } else if (name.starts_with("ops.") && dots == 2) {
      std::string& call = calls.emplace_back(between(name, ".", "("));
      call.replace(call.find('.'), 1, "::");
    }
  }
  return calls;
}

std::set<std::string> native_classes(std::string_view code) {
  std::set<std::string> classes;
  for (const std::string_view name : dotted_names(code)) {
    if (!name.starts_with("__torch__.torch.classes.")) continue;
    std::string_view type = between(name, ".", "(");
    if (type.ends_with(".__new__")) type = type.substr(0, type.rfind('.'));
    classes.emplace(type);
  }
  return classes;
}

std::string_view class_code(std::string_view code, std::string_view name) {
  const std::string_view rest =
      between(code, "class " + std::string(name) + "(Module):", "\nclass ");
  return rest.substr(0, rest.find("\ndef "));
}

bool lists(std::string_view class_code, std::string_view list, std::string_view name) {
  const std::string_view names = between(class_code, std::string(list) + " = [", "\n");
  return names.find('"' + std::string(name) + '"') != kNowhere;
}

std::map<std::string, std::string> methods(std::string_view class_code) {
  // def forward(self: __torch__.Net,
  //   x: Tensor) -> Tensor:
  constexpr std::string_view kDef = "\n  def ", kNextParameter = ",\n    ";
  std::map<std::string, std::string> found;
  for (size_t at = 0; (at = class_code.find(kDef, at)) != kNowhere; ++at) {
    std::string text(between(class_code.substr(at), kDef, ":\n"));
    const size_t open = text.find('('), self_end = text.find_first_of(",)");
    if (self_end == kNowhere || self_end < open) continue;
    text.erase(open + 1, self_end - open - 1 + (text[self_end] == ',' ? kNextParameter.size() : 0));
    for (size_t gap = 0; (gap = text.find(kNextParameter, gap)) != kNowhere;) {
      text.replace(gap, kNextParameter.size(), ", ");
    }
    found.emplace(text.substr(0, open), text);
  }
  return found;
}

}  // namespace hotops::graphs::source
