hotops_sources(HOST norm.cpp stock.cpp)
