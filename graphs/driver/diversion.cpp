#include "graphs/driver/diversion.h"

#include <fcntl.h>
#include <torch/csrc/jit/runtime/print_handler.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>

namespace hotops::graphs::driver {
namespace {

void point_standard_output_at(int descriptor) {
  std::cout.flush();
  std::fflush(stdout);
  ::dup2(descriptor, STDOUT_FILENO);
  std::cout.clear();  // A failure belongs to the old destination.
  std::clearerr(stdout);
}

}  // namespace

StandardOutputDiversion::StandardOutputDiversion()
    : saved_descriptor_(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)),
      saved_print_(torch::jit::getPrintHandler()) {
  if (saved_descriptor_ >= 0) point_standard_output_at(STDERR_FILENO);
  // Inside Python, TorchScript prints to sys.stdout, which need not use the descriptor.
  torch::jit::setPrintHandler([](const std::string& text) { std::cerr << text; });
}

StandardOutputDiversion::~StandardOutputDiversion() {
  torch::jit::setPrintHandler(saved_print_);
  if (saved_descriptor_ < 0) return;
  point_standard_output_at(saved_descriptor_);
  ::close(saved_descriptor_);
}

}  // namespace hotops::graphs::driver
