// Tells later whether values have changed, without a copy of them. Version counters would not do:
// some operators, such as batch norm, write without advancing them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hotops/outputs.h"

namespace hotops::graphs {

/// What the names of a model's attributes begin with.
inline constexpr const char* kState = "state";

/// As `flatten`, with the gradients that a call of `backward` in the model has left.
std::vector<Output> parts_of(const c10::IValue& value, const std::string& name);

/// Of one such part.
size_t fingerprint(const c10::IValue& value);

using Fingerprints = std::map<std::string, size_t>;
Fingerprints fingerprints_of(const c10::IValue& value, const std::string& name);

}  // namespace hotops::graphs
