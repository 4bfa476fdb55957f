// Decides which tokens each step of a sampler takes. Every rank has one and learns every drawn
// token, so all make the same choices. No choice changes a reply.
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/device/attention_operands.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/random.h"

namespace lockstep {

struct ReplyRequest {
  std::span<const int32_t> prompt;  // Not empty, and within the sampler's room.
  RandomStream random;
};

class ReplyScheduler {
 public:
  // Samples `count` replies to each request. It keeps the spans.
  ReplyScheduler(const SamplerShape& shape, int64_t data_ranks,
                 std::span<const ReplyRequest> requests, int64_t count,
                 std::span<const int32_t> stop_ids);

  // False once all replies are whole.
  bool plan_step();
  MicroBatch micro_batch(int64_t data_index, int64_t index) const;
  // Each word has a log-probability and its token.
  absl::Status take(std::span<const PairOfFloats> drawn);

  std::vector<std::vector<Reply>> replies;  // By request.

 private:
  static constexpr int64_t kFree = -1;

  struct PromptSlot {
    int64_t request = kFree;
    int64_t cached = 0;   // Tokens.
    int64_t started = 0;  // Replies.
    int64_t finished = 0;
  };

  struct ReplySlot {
    int64_t prompt_slot = kFree;
    int64_t number = 0;  // Among the replies to its prompt.
  };

  struct Tokens {
    std::vector<int32_t> ids, positions, label_places, label_records;
    std::vector<CachePlace> places;
    std::vector<uint64_t> random_words;

    void add(int32_t id, const Segment& segment, int64_t index);
  };

  // One data rank's share.
  struct Lane {
    std::vector<PromptSlot> prompts;
    std::vector<ReplySlot> slots;
    std::vector<Tokens> micro_batches;
  };

  int64_t to_cache(const PromptSlot& prompt) const {
    return std::ssize(requests_[prompt.request].prompt) - 1;
  }

  bool admit_prompt(Lane& lane);
  void start_replies(Lane& lane) const;
  void add_reply_tokens(Lane& lane, int64_t first_record) const;
  void add_prompt_tokens(Lane& lane) const;
  void extend(Lane& lane, ReplySlot& slot, PairOfFloats drawn);

  const SamplerShape shape_;
  const std::span<const ReplyRequest> requests_;
  const int64_t count_;
  const std::span<const int32_t> stop_ids_;
  std::vector<Lane> lanes_;
  int64_t admitted_ = 0;
  int64_t answered_ = 0;
};

}  // namespace lockstep
