target_sources(hotops PRIVATE kernels.cpp block.cpp max_pool.cpp vmap.cpp)
