// The values that calls leave behind: outputs, arguments and the model's state.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "graphs/measure/fingerprints.h"
#include "hotops/outputs.h"

namespace hotops::graphs::verification {

/// Whether `name` is `outer` or a part of it, as "output.1.x" is of "output.1".
bool lies_within(const std::string& name, const std::string& outer);

class Values {
 public:
  /// Takes in the parts of `value`, which had the fingerprints `before`. Those that are new or have
  /// changed are copied, since a later call may change them again.
  void add(const c10::IValue& value, const std::string& name, const Fingerprints& before);
  /// The same for a value that is new as a whole.
  void add(const c10::IValue& value, const std::string& name);

  /// Takes in all of `other`, with `prefix` before each name.
  void append(const Values& other, const std::string& prefix);

  const std::vector<Output>& all() const { return all_; }
  /// None if there is no such value.
  c10::IValue at(const std::string& name) const;

  /// One entry per value that is new, changed or gone, here or in `reference`.
  std::vector<Difference> against(const Values& reference) const;

 private:
  void add_changed(const Output& part);

  std::vector<Output> all_;
  std::set<std::string> changed_;
};

}  // namespace hotops::graphs::verification
