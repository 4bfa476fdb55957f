lockstep_test(io
  SOURCES file_test.cc hub_test.cc json_test.cc mock_hub.cc safetensors_test.cc
  LIBRARIES lockstep_io Threads::Threads ZLIB::ZLIB)
