target_sources(hotops PRIVATE kernels.cpp autograd.cpp)
