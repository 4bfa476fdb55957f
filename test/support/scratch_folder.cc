#include "test/support/scratch_folder.h"

#include <cstdlib>
#include <fstream>

#include "common/check.h"

namespace lockstep::testing {

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
  LOCKSTEP_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::write(const std::string& name,
                                           const std::string& contents) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  LOCKSTEP_CHECK(std::ofstream(file, std::ios::binary) << contents << std::flush);
  return file;
}

}  // namespace lockstep::testing
