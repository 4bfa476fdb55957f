// Where the checkout and its programs are. Only paths.cc is compiled with the answer, so that
// checkouts in different folders share the other tests' objects through ccache.
#pragma once

#include <string>

// Both are C strings, but not literals: join them with absl::StrCat, or use the functions below.
#define LOCKSTEP_SOURCE_DIR ::lockstep::testing::kSourceFolder
#define LOCKSTEP_BIN_DIR ::lockstep::testing::kBinFolder

namespace lockstep::testing {

extern const char kSourceFolder[];
extern const char kBinFolder[];
extern const char kCases[];  // test/cases/, with the last slash.
extern const char kDpoCase[];
extern const char kExample[];

// Of a file such as "docs/jobs.md".
std::string source_path(const std::string& name);
// Of a program such as "lockstep".
std::string program_path(const std::string& name);

}  // namespace lockstep::testing
