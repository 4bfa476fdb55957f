// The files that a run writes into its output folder.
#pragma once

#include <filesystem>
#include <fstream>

#include "runtime/train/engine.h"

namespace lockstep {

namespace run_files {

inline constexpr char kMetrics[] = "metrics.jsonl";
inline constexpr char kDigests[] = "digests.jsonl";
inline constexpr char kSummary[] = "summary.json";
inline constexpr char kConfig[] = "config.json";
inline constexpr char kWeights[] = "model.safetensors";

}  // namespace run_files

std::filesystem::path output_folder(const Job& job);

// Under a launcher only the first process writes, and all learn whether it could.
class RunFolder {
 public:
  // Makes the folder. An earlier run's files move to `previous-N` in it, unless the job says to
  // overwrite them. `inputs` are folders that the run reads, and so must not write.
  static absl::StatusOr<RunFolder> create(const Job& job,
                                          const std::vector<std::filesystem::path>& inputs,
                                          std::ostream& log);

  const std::filesystem::path& path() const { return path_; }

  // Appends one line to a JSON Lines file, and flushes it.
  absl::Status append(const char* file, const Json& line) const;
  absl::Status write(const char* file, const Json& object) const;

  // Writes config.json for weights of the type `precision`.
  absl::Status write_model_config(Json config, ElementType precision) const;
  // Copies the tokenizer's files from a folder, or the one file that it is.
  absl::Status copy_tokenizer(const std::filesystem::path& source) const;

 private:
  absl::Status prepare(const Job& job, const std::vector<std::filesystem::path>& inputs,
                       std::ostream& log) const;

  std::filesystem::path path_;
};

}  // namespace lockstep
