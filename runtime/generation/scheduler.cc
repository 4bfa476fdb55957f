#include "runtime/generation/scheduler.h"

#include "runtime/engine/batch.h"

namespace lockstep {

void ReplyScheduler::Tokens::add(int32_t id, const Segment& segment, int64_t index) {
  const auto place = static_cast<int32_t>(segment.begin + index);
  ids.push_back(id);
  positions.push_back(segment.position_of(place));
  places.push_back({segment, place});
}

ReplyScheduler::ReplyScheduler(const SamplerShape& shape, int64_t data_ranks,
                               std::span<const ReplyRequest> requests, int64_t count,
                               std::span<const int32_t> stop_ids)
    : replies(requests.size(), std::vector<Reply>(count)),
      shape_(shape),
      requests_(requests),
      count_(count),
      stop_ids_(stop_ids),
      lanes_(data_ranks,
             {std::vector<PromptSlot>(shape.prompts), std::vector<ReplySlot>(shape.replies), {}}) {}

bool ReplyScheduler::plan_step() {
  // In turns, so that the last prompts spread over the ranks.
  for (bool has_admitted = true; std::exchange(has_admitted, false);) {
    for (Lane& lane : lanes_) {
      has_admitted |= admit_prompt(lane);
    }
  }
  for (Lane& lane : lanes_) {
    lane.micro_batches.assign(shape_.micro_batches, {});
    start_replies(lane);
    add_reply_tokens(lane, (&lane - lanes_.data()) * shape_.replies);
    add_prompt_tokens(lane);
  }
  return answered_ < std::ssize(requests_);
}

// Only if a free slot would otherwise have no reply waiting for it.
bool ReplyScheduler::admit_prompt(Lane& lane) {
  int64_t spare = std::ranges::count(lane.slots, kFree, &ReplySlot::prompt_slot);
  for (const PromptSlot& prompt : lane.prompts) {
    spare -= prompt.request == kFree ? 0 : count_ - prompt.started;
  }
  const auto free = std::ranges::find(lane.prompts, kFree, &PromptSlot::request);
  if (spare <= 0 || free == lane.prompts.end() || admitted_ == std::ssize(requests_)) {
    return false;
  }
  *free = {.request = admitted_++};
  return true;
}

void ReplyScheduler::start_replies(Lane& lane) const {
  auto slot = lane.slots.begin();
  for (PromptSlot& prompt : lane.prompts) {
    while (prompt.request != kFree && prompt.cached == to_cache(prompt) &&
           prompt.started < count_) {
      slot = std::ranges::find(slot, lane.slots.end(), kFree, &ReplySlot::prompt_slot);
      if (slot == lane.slots.end()) {
        return;
      }
      *slot = {&prompt - lane.prompts.data(), prompt.started++};
    }
  }
}

// The replies are dealt out, so that all stages of a pipeline have work.
void ReplyScheduler::add_reply_tokens(Lane& lane, int64_t first_record) const {
  int64_t dealt = 0;
  for (int64_t index = 0; index < shape_.replies; ++index) {
    const auto [prompt_slot, number] = lane.slots[index];
    if (prompt_slot == kFree) {
      continue;
    }
    const PromptSlot& prompt = lane.prompts[prompt_slot];
    const ReplyRequest& request = requests_[prompt.request];
    const std::vector<int32_t>& ids = replies[prompt.request][number].ids;
    Tokens& tokens = lane.micro_batches[dealt++ % shape_.micro_batches];
    tokens.label_places.push_back(static_cast<int32_t>(tokens.ids.size()));
    tokens.label_records.push_back(static_cast<int32_t>(first_record + index));
    tokens.random_words.push_back(
        request.random.bits(static_cast<uint64_t>(number) << 32 | ids.size()));
    tokens.add(ids.empty() ? request.prompt.back() : ids.back(),
               {static_cast<int32_t>(shape_.reply_start(index)),
                static_cast<int32_t>(shape_.prompt_start(prompt_slot)),
                static_cast<int32_t>(prompt.cached)},
               std::ssize(ids));
  }
}

// Each stage takes the micro-batches in order, so a prompt may go on in the next.
void ReplyScheduler::add_prompt_tokens(Lane& lane) const {
  const int64_t room = shape_.batch().row_length;
  auto tokens = lane.micro_batches.begin();
  for (PromptSlot& prompt : lane.prompts) {
    const auto start = static_cast<int32_t>(shape_.prompt_start(&prompt - lane.prompts.data()));
    for (; prompt.request != kFree && prompt.cached < to_cache(prompt); ++prompt.cached) {
      if (std::ssize(tokens->ids) == room) {
        ++tokens;
      }
      if (tokens == lane.micro_batches.end()) {
        return;
      }
      tokens->add(requests_[prompt.request].prompt[prompt.cached], {start, start, 0},
                  prompt.cached);
    }
  }
}

MicroBatch ReplyScheduler::micro_batch(int64_t data_index, int64_t index) const {
  namespace names = batch_names;
  const Tokens& tokens = lanes_[data_index].micro_batches[index];
  const BatchShape shape = shape_.batch();
  MicroBatch batch;
  append<int32_t>(batch[names::kTokenCounts], {static_cast<int32_t>(tokens.ids.size())}, 1);
  append(batch[names::kTokenIds], tokens.ids, shape.row_length);
  append(batch[names::kPositions], tokens.positions, shape.row_length);
  append(batch[names::kCachePlaces], tokens.places, shape.row_length);
  append<int32_t>(batch[names::kLabelCounts], {static_cast<int32_t>(tokens.label_places.size())},
                  1);
  append(batch[names::kLabelPlaces], tokens.label_places, shape.label_room());
  append(batch[names::kLabelRecords], tokens.label_records, shape.label_room());
  append(batch[names::kRandomWords], tokens.random_words, shape.label_room());
  return batch;
}

absl::Status ReplyScheduler::take(std::span<const PairOfFloats> drawn) {
  const auto is_id = [](PairOfFloats pair) { return pair[1] >= 0 && pair[1] < 0x1p24F; };
  if (std::ssize(drawn) != std::ssize(lanes_) * shape_.replies ||
      !std::ranges::all_of(drawn, is_id)) {
    return failure("the sampler does not give a token for each reply in flight.");
  }
  auto next = drawn.begin();
  for (Lane& lane : lanes_) {
    for (ReplySlot& slot : lane.slots) {
      if (const PairOfFloats own = *next++; slot.prompt_slot != kFree) {
        extend(lane, slot, own);
      }
    }
  }
  return absl::OkStatus();
}

// A log-probability that is not a number ends its reply, and is the caller's to judge.
void ReplyScheduler::extend(Lane& lane, ReplySlot& slot, PairOfFloats drawn) {
  PromptSlot& prompt = lane.prompts[slot.prompt_slot];
  Reply& reply = replies[prompt.request][slot.number];
  reply.log_probs.push_back(drawn[0]);
  reply.ids.push_back(static_cast<int32_t>(drawn[1]));
  if (std::ssize(reply.ids) < std::min(shape_.reply_room, shape_.positions - prompt.cached) &&
      std::ranges::count(stop_ids_, reply.ids.back()) == 0 && !std::isnan(drawn[0])) {
    return;
  }
  slot = {};
  if (++prompt.finished == count_) {
    prompt = {};
    ++answered_;
  }
}

}  // namespace lockstep
