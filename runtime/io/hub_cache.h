// The hub's settings and its cache on disk, both shared with huggingface_hub.
//
//   models--owner--name/refs/main                 the commit of a branch or a tag
//                       blobs/ETAG                a file's bytes
//                       snapshots/COMMIT/FILE     a relative link to its blob
//                       .no_exist/COMMIT/FILE     an empty file: the commit has no such file
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/status.h"

namespace lockstep {

struct HubSettings {
  std::filesystem::path cache;
  std::string endpoint;
  std::string token;
  std::string certificate_bundle;
  bool offline = false;

  static HubSettings from_environment();
};

// Whether a commit or an ETag from outside is safe to use as a file name.
bool is_plain_name(const std::string& name);

// One model's part of the cache. Every change is atomic, so that processes may share it.
class CachedModel {
 public:
  CachedModel(const std::filesystem::path& cache, const std::string& name);
  // `kind` is "model" or "dataset", and `revision` a branch, a tag or a commit.
  CachedModel(const std::filesystem::path& cache, const std::string& name, const std::string& kind,
              std::string revision);

  const std::filesystem::path& root() const { return root_; }
  const std::string& revision() const { return revision_; }
  // Empty until the first download.
  const std::string& commit() const { return commit_; }
  std::filesystem::path snapshot() const { return root_ / "snapshots" / commit_; }
  std::filesystem::path blob(const std::string& etag) const { return root_ / "blobs" / etag; }

  bool has(const std::string& file) const;
  bool is_known_absent(const std::string& file) const;

  // A program that asks for files by their commit leaves no note of the branch.
  void adopt_only_snapshot();
  absl::Status set_commit(const std::string& commit);
  absl::Status mark_absent(const std::string& file) const;

  // Waits until no other process is downloading the blob, so that the ranks of a job share one
  // download, then calls `download` unless the blob is there. Links `file` to it.
  absl::Status add(const std::string& file, const std::string& etag,
                   const std::function<absl::Status()>& download) const;

 private:
  std::filesystem::path root_;
  std::string revision_;
  std::string commit_;
};

}  // namespace lockstep
