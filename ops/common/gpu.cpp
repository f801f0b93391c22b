#include "ops/common/gpu.h"

#include <algorithm>

namespace hotops::ops {
namespace {

struct Model {
  const char* word;  ///< In the device's name.
  int sm_count;
  Rates rates;
};

constexpr Model kH100{"H100", 132, {}};

/// The Hopper GPUs whose SMs are much slower at something than an H100's.
constexpr Model kOthers[] = {
    {"H20", 78, {.fp32 = 44, .fp16 = 148, .fp64 = 1, .memory = 4}},
    {"H800", 132, {.fp64 = 1}},
};

/// "H20" is in "H20-3e", but not in "H200".
bool has_word(std::string_view name, std::string_view word) {
  const size_t start = name.find(word);
  return start != std::string_view::npos &&
         name.substr(start + word.size()).find_first_of("0123456789") != 0;
}

}  // namespace

Rates hopper_rates(std::string_view name, int sm_count) {
  const auto* const found =
      std::ranges::find_if(kOthers, [&](const Model& model) { return has_word(name, model.word); });
  const Model& model = found == std::end(kOthers) ? kH100 : *found;
  // A slice gets its share of the memory's bandwidth too.
  const double share = static_cast<double>(sm_count) / model.sm_count;
  const auto [fp32, fp16, fp64, memory] = model.rates;
  return {fp32 * share, fp16 * share, fp64 * share, memory * share};
}

}  // namespace hotops::ops
