// Which files of a data set make up each split, by the rules of Hugging Face's `datasets`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/status.h"

namespace lockstep {

struct SplitRequest {
  std::string origin;      // The setting that names the data set, to start a message.
  std::string config;      // Of those on its card. Empty for the default.
  std::string config_key;  // The setting that chooses one.
  std::string subfolder;   // Where to look, if not everywhere.
  // The first of these that it has is taken.
  std::vector<std::string> names;
  std::string names_key;
  bool takes_unsplit = false;  // Whether data without any splits will do, whatever `names` says.
};

struct Split {
  std::string name;
  std::vector<std::string> files;  // Relative to the data set's folder.
};

// `files` are all that the data set has, relative to `folder`. Only README.md need be there yet.
// The split may have files of several formats.
absl::StatusOr<Split> find_split(const std::filesystem::path& folder,
                                 const std::vector<std::string>& files,
                                 const SplitRequest& request);

// In a folder of data files, or one that save_to_disk() wrote.
absl::StatusOr<Split> find_local_split(const std::filesystem::path& folder,
                                       const SplitRequest& request);

bool is_saved_dataset(const std::filesystem::path& folder);

// All files in and below `folder` but the hidden ones, in order and relative to it.
absl::StatusOr<std::vector<std::string>> list_files(const std::filesystem::path& folder);

// Whether a file's name is that of rows, and not of something that describes them.
bool is_data_file(const std::filesystem::path& file);

}  // namespace lockstep
