hotops_sources(HOST attention.cpp stock.cpp)
