// Fetches one model's files by name, from the cache if it can.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/status.h"
#include "runtime/io/http.h"
#include "runtime/io/hub_cache.h"

namespace lockstep {

class HubClient {
 public:
  explicit HubClient(std::string name);
  HubClient(std::string name, const std::string& revision);

  const std::string& name() const { return name_; }
  const CachedModel& cache() const { return cache_; }

  // Whether the model has `file`. If so, the snapshot now holds it. Once the cache has a commit,
  // every file comes from that one, so that the parts of a model always belong together.
  absl::StatusOr<bool> fetch(const std::string& file);

 private:
  HttpRequest request_for(const std::string& file) const;
  absl::StatusOr<HttpResponse> ask(const std::string& file);
  absl::Status download(const std::string& file, const std::string& etag, int64_t size) const;
  absl::Status explain(const std::string& file, const absl::StatusOr<HttpResponse>& answer) const;

  std::string name_;
  HubSettings settings_;
  CachedModel cache_;
};

}  // namespace lockstep
