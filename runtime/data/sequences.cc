#include "runtime/data/sequences.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int64_t kTokenBytes = sizeof(int32_t);
constexpr int64_t kStartBytes = sizeof(int64_t);

// Passes over parts that are empty.
size_t part_holding(const std::vector<int64_t>& firsts, int64_t index) {
  return std::ranges::upper_bound(firsts, index) - firsts.begin() - 1;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StoredSequences>> StoredSequences::create() {
  std::unique_ptr<StoredSequences> sequences(new StoredSequences);
  ASSIGN_OR_RETURN(sequences->tokens_, TemporaryFile::create());
  ASSIGN_OR_RETURN(sequences->starts_, TemporaryFile::create());
  return sequences;
}

absl::Status StoredSequences::append(std::span<const int32_t> tokens) {
  RETURN_IF_ERROR(starts_->append(&token_count_, kStartBytes));
  ++size_;
  token_count_ += std::ssize(tokens);
  return tokens_->append(tokens.data(), std::ssize(tokens) * kTokenBytes);
}

absl::Status StoredSequences::flush() {
  RETURN_IF_ERROR(starts_->flush());
  return tokens_->flush();
}

absl::StatusOr<int64_t> StoredSequences::start(int64_t sequence) const {
  int64_t first = token_count_;
  if (sequence < size_) {
    RETURN_IF_ERROR(starts_->read_at(sequence * kStartBytes, &first, kStartBytes));
  }
  return first;
}

absl::Status StoredSequences::read(int64_t first, std::span<int32_t> tokens) const {
  return tokens_->read_at(first * kTokenBytes, tokens.data(), std::ssize(tokens) * kTokenBytes);
}

void JoinedSequences::append(std::unique_ptr<Sequences> part) {
  first_sequences_.push_back(size() + part->size());
  first_tokens_.push_back(token_count() + part->token_count());
  parts_.push_back(std::move(part));
}

absl::StatusOr<int64_t> JoinedSequences::start(int64_t sequence) const {
  if (sequence == size()) {
    return token_count();
  }
  const size_t part = part_holding(first_sequences_, sequence);
  ASSIGN_OR_RETURN(const int64_t within, parts_[part]->start(sequence - first_sequences_[part]));
  return first_tokens_[part] + within;
}

absl::Status JoinedSequences::read(int64_t first, std::span<int32_t> tokens) const {
  while (!tokens.empty()) {
    const size_t part = part_holding(first_tokens_, first);
    const int64_t count = std::min(std::ssize(tokens), first_tokens_[part + 1] - first);
    RETURN_IF_ERROR(parts_[part]->read(first - first_tokens_[part], tokens.first(count)));
    first += count;
    tokens = tokens.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace lockstep
