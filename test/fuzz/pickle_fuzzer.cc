// The input is a pytorch_model.bin. A bare pickle is put into an archive first, so that a mutation
// may change its length.
#include "test/fuzz/read_weights.h"
#include "test/runtime/io/make_zip.h"
#include "test/support/scratch_folder.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder kFolder;
  std::string input = as_text(data, size);
  if (input.starts_with('\x80')) {
    ZipEntries entries = {{"archive/data.pkl", input}};
    for (int key = 0; key < 10; ++key) {
      entries[absl::StrCat("archive/data/", key)] = std::string(256, '\0');
    }
    input = make_zip(entries);
  }
  kFolder.write("pytorch_model.bin", input);
  read_weights(kFolder.path());
  return 0;
}

}  // namespace lockstep::testing
