hotops_sources(
  HOST activation.cpp device.cpp results.cpp switches.cpp tensors.cpp
  PLANS gpu.cpp
  CUDA cuda/probe.cu)
