hotops_sources(
  HOST activation.cpp device.cpp results.cpp tensor_cores.cpp tensors.cpp
  PLANS gpu.cpp
  CUDA cuda/probe.cu)
