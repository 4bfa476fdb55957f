#include "runtime/weights/same_weights.h"

#include <set>

#include <sys/stat.h>
#include <xxhash.h>

#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

// A shared file system shows all hosts the same inode and time. Its device's number may differ.
std::string identify_files(const WeightReader& reader) {
  std::set<std::filesystem::path> files;
  for (const auto& [name, tensor] : reader.tensors()) {
    files.insert(tensor.file);
  }
  std::string identity;
  for (const std::filesystem::path& file : files) {
    struct stat facts = {};
    stat(file.c_str(), &facts);
    absl::StrAppend(&identity, facts.st_ino, " ", facts.st_size, " ", facts.st_ctim.tv_sec, " ",
                    facts.st_ctim.tv_nsec, "\n");
  }
  return identity;
}

absl::StatusOr<uint64_t> hash_values(const WeightReader& reader, const std::string& name,
                                     const std::vector<int64_t>& shape) {
  const int64_t rows = shape.size() == 1 ? 1 : shape.front();
  const int64_t columns = shape.back();
  const int64_t rows_at_once = divide_up(int64_t{1} << 18, columns);
  uint64_t hash = 0;
  std::vector<float> values;
  for (int64_t first = 0; first < rows; first += rows_at_once) {
    const Block block = {first, std::min(rows_at_once, rows - first), 0, columns};
    values.resize(block.rows * columns);
    RETURN_IF_ERROR(reader.read(name, block, values.data(), columns));
    hash = XXH3_64bits_withSeed(values.data(), values.size() * sizeof(float), hash);
  }
  return hash;
}

}  // namespace

absl::Status check_same_weights(const StoredTensors& tensors, const WeightReader& reader) {
  Processes& processes = Processes::current();
  ASSIGN_OR_RETURN(const std::vector<std::string> files, processes.share(identify_files(reader)));
  if (std::ranges::count(files, files.front()) == processes.count()) {
    return absl::OkStatus();
  }
  std::map<std::string, std::string> hashes;
  for (const auto& [name, shape] : tensors.shapes()) {
    ASSIGN_OR_RETURN(const uint64_t hash, hash_values(reader, name, shape));
    hashes["its starting weights, at " + name] = absl::StrCat(hash);
  }
  return processes.check_same(hashes);
}

}  // namespace lockstep
