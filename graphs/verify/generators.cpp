#include "graphs/verify/generators.h"

#include <ATen/Context.h>

#include <algorithm>
#include <mutex>

namespace hotops::graphs::verification {
namespace {

template <typename Work>
void for_each_generator(c10::Device device, const Work& work) {
  for (const c10::Device each : {c10::Device(at::kCPU), device}) {
    at::Generator generator = at::globalContext().defaultGenerator(each);
    const std::scoped_lock lock(generator.mutex());
    work(generator);
  }
}

}  // namespace

void seed_generators(c10::Device device, uint64_t seed) {
  for_each_generator(device, [&](at::Generator& generator) { generator.set_current_seed(seed); });
}

GeneratorStates::GeneratorStates(c10::Device device) : device_(device) {
  for_each_generator(device,
                     [&](at::Generator& generator) { states_.push_back(generator.get_state()); });
}

bool GeneratorStates::have_advanced() const {
  return !std::ranges::equal(states_, GeneratorStates(device_).states_, &at::Tensor::equal);
}

void GeneratorStates::restore() const {
  auto state = states_.begin();
  for_each_generator(device_, [&](at::Generator& generator) { generator.set_state(*state++); });
}

}  // namespace hotops::graphs::verification
