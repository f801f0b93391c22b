target_sources(hotops PRIVATE kernels.cpp autograd.cpp vmap.cpp recurrences/kernels.cpp
               recurrences/autograd.cpp recurrences/vmap.cpp)
