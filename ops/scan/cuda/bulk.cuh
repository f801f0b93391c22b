// Moves a contiguous range with one instruction of one thread, on GPUs that have a copy engine for
// it. Addresses and sizes are multiples of 16 bytes.
#pragma once

#include <cuda/ptx>

#include <cstdint>

namespace hotops::ops::scan::cuda::bulk {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kAvailable = true;
#define HOTOPS_IF_BULK(...) __VA_ARGS__
#else
inline constexpr bool kAvailable = false;
#define HOTOPS_IF_BULK(...)
#endif

// Before PTX 8.6, a copy can name the block's shared memory only as part of the cluster's. On
// sm_120 that form is a slow system call.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define HOTOPS_OWN_SHARED "shared::cta"
#else
#define HOTOPS_OWN_SHARED "shared::cluster"
#endif

namespace ptx = ::cuda::ptx;

/// Loads into shared memory, which one thread starts and awaits.
class Loads {
 public:
  __device__ void initialize() {
    HOTOPS_IF_BULK(ptx::mbarrier_init(&barrier_, 1); ptx::fence_proxy_async(ptx::space_shared);)
  }

  /// In PTX, since the cuda::ptx of CUDA 12.8 lacks both instructions.
  __device__ void start([[maybe_unused]] void* shared, [[maybe_unused]] const void* global,
                        [[maybe_unused]] uint32_t bytes) {
    HOTOPS_IF_BULK(
        asm volatile(
            "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%2], %3;\n"
            "cp.async.bulk." HOTOPS_OWN_SHARED
            ".global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];" ::"r"(address(shared)),
            "l"(__cvta_generic_to_global(global)), "r"(address(&barrier_)), "r"(bytes) : "memory");)
  }

  __device__ void await() {
    HOTOPS_IF_BULK(const uint64_t phase = ptx::mbarrier_arrive(&barrier_);
                   while (!ptx::mbarrier_try_wait(&barrier_, phase)){})
  }

 private:
  __device__ static uint32_t address(const void* shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  }

  uint64_t barrier_;
};

/// Every thread calls this between its own use of shared memory and the barrier before a bulk copy.
__device__ inline void fence() { HOTOPS_IF_BULK(ptx::fence_proxy_async(ptx::space_shared);) }

/// Returns once shared memory has been read.
__device__ inline void store([[maybe_unused]] void* global, [[maybe_unused]] const void* shared,
                             [[maybe_unused]] uint32_t bytes) {
  HOTOPS_IF_BULK(ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, global, shared, bytes);
                 ptx::cp_async_bulk_commit_group();
                 ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{});)
}

#undef HOTOPS_IF_BULK
#undef HOTOPS_OWN_SHARED

}  // namespace hotops::ops::scan::cuda::bulk
