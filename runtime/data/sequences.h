// Sequences of tokens that lie on disk, read as if they were joined end to end.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/status.h"
#include "runtime/io/temporary_file.h"

namespace lockstep {

// Threads may read at once.
class Sequences {
 public:
  virtual ~Sequences() = default;

  virtual int64_t size() const = 0;
  virtual int64_t token_count() const = 0;

  // The number of tokens before `sequence`, which may be size().
  virtual absl::StatusOr<int64_t> start(int64_t sequence) const = 0;

  // Fills `tokens` from token `first` on.
  virtual absl::Status read(int64_t first, std::span<int32_t> tokens) const = 0;
};

// Sequences that we make ourselves. They and their offsets go to temporary files.
class StoredSequences final : public Sequences {
 public:
  static absl::StatusOr<std::unique_ptr<StoredSequences>> create();

  absl::Status append(std::span<const int32_t> tokens);
  // Makes what was appended readable.
  absl::Status flush();

  int64_t size() const override { return size_; }
  int64_t token_count() const override { return token_count_; }
  absl::StatusOr<int64_t> start(int64_t sequence) const override;
  absl::Status read(int64_t first, std::span<int32_t> tokens) const override;

 private:
  StoredSequences() = default;

  std::unique_ptr<TemporaryFile> tokens_;
  std::unique_ptr<TemporaryFile> starts_;
  int64_t size_ = 0;
  int64_t token_count_ = 0;
};

class JoinedSequences final : public Sequences {
 public:
  void append(std::unique_ptr<Sequences> part);

  int64_t size() const override { return first_sequences_.back(); }
  int64_t token_count() const override { return first_tokens_.back(); }
  absl::StatusOr<int64_t> start(int64_t sequence) const override;
  absl::Status read(int64_t first, std::span<int32_t> tokens) const override;

 private:
  std::vector<std::unique_ptr<Sequences>> parts_;
  // For each part, and then for the end.
  std::vector<int64_t> first_sequences_ = {0};
  std::vector<int64_t> first_tokens_ = {0};
};

}  // namespace lockstep
