// The input is a file of rows in JSON, in any encoding, and perhaps gzipped.
#include "runtime/io/records.h"
#include "test/fuzz/fuzzing.h"
#include "test/support/scratch_folder.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder kFolder;
  is_accepted(for_each_record(kFolder.write("rows", as_text(data, size)), [](const Record& record) {
    // This throws unless all of the text is UTF-8.
    LOCKSTEP_CHECK(record.object.dump().starts_with('{'));
    return absl::OkStatus();
  }));
  return 0;
}

}  // namespace lockstep::testing
