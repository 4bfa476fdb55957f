lockstep_library(io
  SOURCES blob_download.cc descriptor.cc encoding.cc file.cc http.cc http_retries.cc hub.cc
          hub_cache.cc hub_client.cc json.cc json_syntax.cc mapped_file.cc pickle.cc pytorch_file.cc
          records.cc safetensors_header.cc temporary_file.cc text_stream.cc weight_reader.cc
          weight_writer.cc zip_archive.cc
  PUBLIC lockstep_common nlohmann_json::nlohmann_json
  PRIVATE absl::cord CURL::libcurl OpenSSL::Crypto ZLIB::ZLIB PkgConfig::Zip lockstep_icu)
