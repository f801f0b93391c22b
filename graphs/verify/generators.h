// Torch's default random number generators: the CPU's, and that of one device.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace hotops::graphs::verification {

void seed_generators(c10::Device device, uint64_t seed);

class GeneratorStates {
 public:
  explicit GeneratorStates(c10::Device device);

  /// Whether anything has been drawn since.
  bool have_advanced() const;
  void restore() const;

 private:
  c10::Device device_;
  std::vector<at::Tensor> states_;
};

}  // namespace hotops::graphs::verification
