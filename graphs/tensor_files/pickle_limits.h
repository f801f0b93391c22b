// Measures what a pickle would build before libtorch builds it. Its unpickler has no limits, and
// freeing a deeply nested value overflows the stack.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace hotops::graphs {

struct PickleSurvey {
  /// False if it is damaged, or has an instruction that no pickle of protocol 2 by torch.save has.
  bool understood = false;
  /// The classes and functions that it names, as "MODULE.NAME".
  std::set<std::string> globals = {};
};

/// Refuses a pickle whose value is past kMaxNesting or kMaxUnfoldedValues.
PickleSurvey survey_pickle(std::string_view pickle);

}  // namespace hotops::graphs
