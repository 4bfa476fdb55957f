#include "runtime/train/host_copies.h"

#include <set>

#include <sys/stat.h>
#include <xxhash.h>

#include "runtime/data/fingerprint.h"
#include "runtime/train/batch.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

constexpr size_t kHashBytes = sizeof(uint64_t);

std::string hashes_of(const std::vector<Row>& rows) {
  std::string hashes;
  for (const Row& row : rows) {
    Fingerprint fingerprint;
    for (const PreferencePair& pair : row.pairs) {
      for (const auto* list : {&pair.prompt, &pair.chosen, &pair.rejected}) {
        fingerprint.add_list(*list);
      }
    }
    for (const Example& example : row.examples) {
      fingerprint.add_list(example.ids);
      fingerprint.add_list(example.labels);
    }
    const uint64_t hash = fingerprint.value();
    hashes.append(reinterpret_cast<const char*>(&hash), kHashBytes);
  }
  return hashes;
}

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

absl::StatusOr<std::vector<Row>> read_same_rows(const Dataset& dataset,
                                                const std::vector<int64_t>& indices) {
  Processes& processes = Processes::current();
  absl::StatusOr<std::vector<Row>> rows = read_rows(dataset, indices);
  if (processes.count() == 1) {
    return rows;
  }
  ASSIGN_OR_RETURN(
      const std::vector<std::string> all,
      rows.ok() ? processes.share(hashes_of(*rows)) : processes.share_patiently(rows.status()));
  for (size_t process = 1; process < all.size(); ++process) {
    if (all[process] != all.front()) {
      const auto byte = std::ranges::mismatch(all.front(), all[process]).in1 - all.front().begin();
      return refusal("process ", process, " differs from process 0 in its data, at ",
                     dataset.place(indices.at(byte / kHashBytes)).value_or("a row of this step"),
                     ".\n  Give every host the same files.");
    }
  }
  return rows;
}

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
