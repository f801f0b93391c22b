target_sources(hotops PRIVATE kernels.cpp autograd.cpp vmap.cpp)
