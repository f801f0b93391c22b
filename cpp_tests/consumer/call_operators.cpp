#include <ATen/ops/ones.h>
#include <hotops/ops.h>

#include <iostream>

int main() {
  const at::Tensor x = hotops::matmul(at::ones({4, 3}), at::ones({3}));
  const at::Tensor sums = hotops::masked_cumsum(x, x.gt(0), /*dim=*/0, {.reverse = true});
  std::cout << sums[0].item<float>() << '\n';
}
