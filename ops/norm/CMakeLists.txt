hotops_sources(
  HOST launch.cpp layout.cpp norm.cpp stock.cpp
  CPU cpu/norm.cpp
  PER_ISA cpu/kernels.cpp
  CUDA cuda/backward.cu cuda/forward.cu)
