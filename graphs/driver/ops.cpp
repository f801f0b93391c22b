// hotops ops: the dispatcher's entries for our operators, and for those that --load added.
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <map>

#include "graphs/driver/command.h"

namespace hotops::graphs::driver {
namespace {

std::vector<std::string> dispatch_keys(const c10::OperatorHandle& op) {
  std::vector<std::string> names;
  for (int i = 1; i <= static_cast<int>(c10::DispatchKey::EndOfAliasKeys); ++i) {
    const auto key = static_cast<c10::DispatchKey>(i);
    if (op.hasKernelForDispatchKey(key)) names.emplace_back(c10::toString(key));
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

int ops_command(const Options& options, Console& console) {
  std::map<std::string, c10::OperatorHandle> operators;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const bool listed = name.name.starts_with("hotops::") ||
                        std::ranges::count(options.loaded_operators, name.name) > 0;
    const auto op = listed ? c10::Dispatcher::singleton().findSchema(name) : std::nullopt;
    if (op) operators.emplace(c10::toString(name), *op);
  }
  Json list = Json::array();
  for (const auto& [name, op] : operators) {
    const bool internal = name.find("::_") != std::string::npos;
    const std::vector<std::string> keys = dispatch_keys(op);
    list.push_back({{"name", name},
                    {"schema", c10::str(op.schema())},
                    {"public", !internal},
                    {"dispatch_keys", keys}});
    if (options.json) continue;
    console.line(op.schema(), internal ? "  [internal]" : "");
    console.line("  ", c10::Join(", ", keys));
  }
  if (options.json) console.json({{"operators", list}});
  return 0;
}

}  // namespace hotops::graphs::driver
