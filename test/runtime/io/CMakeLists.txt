lockstep_test(io
  SOURCES file_test.cc hub_test.cc json_test.cc mock_hub.cc pytorch_file_test.cc
          safetensors_test.cc
  LIBRARIES lockstep_io Threads::Threads ZLIB::ZLIB)
