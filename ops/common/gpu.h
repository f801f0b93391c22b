#pragma once

namespace hotops::ops {

/// What routes and plans know about a GPU.
struct Gpu {
  int sm_count = 0;
  int shared_bytes = 0;             ///< The most that one block may ask for.
  bool has_kernels = false;         ///< This build holds scan and gate code that runs on it.
  bool has_hopper_kernels = false;  ///< And matmul code.
};

}  // namespace hotops::ops
