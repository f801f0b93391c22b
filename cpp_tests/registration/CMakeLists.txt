hotops_add_test(registration_test SOURCES public_header_test.cpp LIBRARIES hotops::ops)
