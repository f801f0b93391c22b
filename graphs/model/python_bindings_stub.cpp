// An empty library that answers to the name of torch's Python bindings. libraries.cpp says why.
