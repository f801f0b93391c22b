#include "graphs/verify/values.h"

#include <algorithm>

#include "graphs/common/values.h"

namespace hotops::graphs::verification {

bool lies_within(const std::string& name, const std::string& outer) {
  return name == outer || name.starts_with(outer + ".");
}

void Values::add(const c10::IValue& value, const std::string& name, const Fingerprints& before) {
  Fingerprints gone = before;
  for (const Output& part : parts_of(value, name)) {
    const auto earlier = gone.extract(part.name);
    const bool is_same = earlier && earlier.mapped() == fingerprint(part.value);
    is_same ? all_.push_back(part) : add_changed(part);
  }
  for (const auto& entry : gone) changed_.insert(entry.first);
}

void Values::add(const c10::IValue& value, const std::string& name) {
  for (const Output& part : flatten(value, name)) add_changed(part);
}

void Values::append(const Values& other, const std::string& prefix) {
  for (const Output& part : other.all_) all_.push_back({prefix + part.name, part.value});
  for (const std::string& name : other.changed_) changed_.insert(prefix + name);
}

void Values::add_changed(const Output& part) {
  const auto copy = [](const at::Tensor& tensor) { return tensor.detach().clone(); };
  all_.push_back({part.name, map_tensors(part.value, copy)});
  changed_.insert(part.name);
}

c10::IValue Values::at(const std::string& name) const {
  const auto found = std::ranges::find(all_, name, &Output::name);
  return found == all_.end() ? c10::IValue() : found->value;
}

std::vector<Difference> Values::against(const Values& reference) const {
  const auto changed_in_either = [&](std::vector<Output> values) {
    std::erase_if(values, [&](const Output& value) {
      return !changed_.contains(value.name) && !reference.changed_.contains(value.name);
    });
    return values;
  };
  return compare_outputs(changed_in_either(all_), changed_in_either(reference.all_));
}

}  // namespace hotops::graphs::verification
