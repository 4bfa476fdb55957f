#include "test/support/paths.h"

namespace lockstep::testing {

const char kSourceFolder[] = SOURCE_FOLDER;
const char kBinFolder[] = BIN_FOLDER;
const char kCases[] = SOURCE_FOLDER "/test/cases/";
const char kDpoCase[] = SOURCE_FOLDER "/test/cases/llama_dpo.json";
const char kExample[] = SOURCE_FOLDER "/examples/dpo/job.json";

std::string source_path(const std::string& name) { return SOURCE_FOLDER "/" + name; }

std::string program_path(const std::string& name) { return BIN_FOLDER "/" + name; }

}  // namespace lockstep::testing
