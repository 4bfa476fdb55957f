// The input is a checkpoint's state.json. It is also tried with its checksum mended, as no mutation
// would get past that. The tensors beside it are safetensors files, which have their own target.
#include "runtime/checkpoint/run_state.h"
#include "test/fuzz/fuzzing.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string text = as_text(data, size);
  parse_run_state(text, "state.json").IgnoreError();
  const absl::StatusOr<JsonDocument> document = parse_json_document(text, "state.json");
  if (!document.ok()) {
    return 0;
  }
  if (const auto state = parse_run_state(with_checksum(document->object), ""); state.ok()) {
    const std::string written = to_text(*state);
    LOCKSTEP_CHECK(to_text(parse_run_state(written, "").value()) == written);
  }
  return 0;
}

}  // namespace lockstep::testing
