// The input is a model.safetensors, or the index of its shards if it starts with a brace.
#include "test/fuzz/read_weights.h"
#include "test/support/scratch_folder.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder kFolder;
  const std::string input = as_text(data, size);
  const char* name =
      input.starts_with('{') ? "sharded/model.safetensors.index.json" : "whole/model.safetensors";
  read_weights(kFolder.write(name, input).parent_path());
  return 0;
}

}  // namespace lockstep::testing
