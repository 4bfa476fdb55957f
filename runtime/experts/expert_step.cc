#include "runtime/experts/expert_step.h"

#include "runtime/device/expert_operands.h"
#include "runtime/experts/expert_call.h"

namespace lockstep {
namespace {

// All tokens of all rows, live or not, as one row.
TensorView flattened(const TensorView& view, int64_t width) {
  return {view.data, view.type, {1, view.elements() / width, width}};
}

struct Exchange {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
};

class ExpertStep {
 public:
  ExpertStep(Device& device, CommunicationStream& stream, const KernelCall& call,
             const RankGroup& peers, std::string_view site)
      : device_(device), stream_(stream), call_(call, peers.size()), peers_(peers), site_(site) {}

  absl::Status run() {
    RETURN_IF_ERROR(route());
    RETURN_IF_ERROR(fill_slots());
    ASSIGN_OR_RETURN(std::vector<int32_t> counts, share_counts());
    const Loads loads(call_.sizes, std::move(counts));
    for (int64_t holder = 0; holder < peers_.size(); ++holder) {
      rounds_.push_back(loads.rounds_of(holder));
    }
    RETURN_IF_ERROR(peers_.size() > 1 ? work_with_peers(loads) : work_alone(loads));
    return combine();
  }

 private:
  int64_t shared_experts() const { return call_.sizes.own_experts * peers_.size(); }
  int64_t first_expert() const { return call_.call.shard_index * shared_experts(); }
  SlotViews home() const {
    return call_.slots_in(call_.rooms.home, 0, std::ssize(routing_.tokens));
  }
  TensorView indices(int64_t offset) const {
    return call_.in_workspace(offset, ElementType::kInt32, {1, std::ssize(routing_.tokens)});
  }

  absl::Status launch(const KernelCall& kernel) { return device_.launch(Stream::kCompute, kernel); }

  absl::Status upload(std::span<const int32_t> values, int64_t offset) {
    return values.empty() ? absl::OkStatus()
                          : device_.upload(Stream::kCompute, std::as_bytes(values),
                                           call_.call.workspace.data() + offset);
  }

  absl::StatusOr<std::vector<int32_t>> download(const TensorView& view) {
    std::vector<int32_t> values(view.elements());
    RETURN_IF_ERROR(
        device_.download(Stream::kCompute, view.data, std::as_writable_bytes(std::span(values))));
    return values;
  }

  absl::Status route() {
    ASSIGN_OR_RETURN(const std::vector<int32_t> choices, download(call_.choices()));
    ASSIGN_OR_RETURN(routing_, sort_choices(call_.sizes, choices, call_.choices().live,
                                            first_expert(), call_.weights().width()));
    RETURN_IF_ERROR(upload(routing_.tokens, call_.rooms.tokens));
    RETURN_IF_ERROR(upload(routing_.weight_places, call_.rooms.weight_places));
    return upload(routing_.places, call_.rooms.places);
  }

  absl::Status fill_slots() {
    const auto select = [&](const TensorView& all, int64_t places, const TensorView& slots) {
      return launch({"select_tokens", {flattened(all, slots.width()), indices(places)}, {slots}});
    };
    RETURN_IF_ERROR(select(call_.input(), call_.rooms.tokens, home().inputs));
    RETURN_IF_ERROR(select(call_.weights(), call_.rooms.weight_places, home().weights));
    return call_.sizes.is_backward ? select(call_.gradient(), call_.rooms.tokens, home().gradients)
                                   : absl::OkStatus();
  }

  absl::StatusOr<std::vector<int32_t>> share_counts() {
    if (peers_.size() == 1) {
      return routing_.counts;
    }
    const int64_t size = std::ssize(routing_.counts);
    const int64_t own_offset = call_.rooms.counts + peers_.index * size * 4;
    const TensorView own = call_.in_workspace(own_offset, ElementType::kInt32, {size});
    const TensorView all =
        call_.in_workspace(call_.rooms.counts, ElementType::kInt32, {peers_.size() * size});
    RETURN_IF_ERROR(upload(routing_.counts, own_offset));
    RETURN_IF_ERROR(stream_.run([&](Collectives& collectives) {
      collectives.site = site_;
      return collectives.all_gather(peers_, {&own, 1}, {&all, 1}, 0, {});
    }));
    return download(all);
  }

  absl::Status work(const Loads& loads, const Round& round, const ExpertRooms::Slots& room,
                    int64_t first) {
    RoundWork work = {call_.slots_in(room, first, round.back().first + round.back().count), first};
    for (const Visit& visit : round) {
      const int64_t matrix = visit.expert * kExpertMatrices;
      if (work.experts.empty() || work.experts.back().matrix != matrix) {
        work.experts.push_back({matrix, visit.first});
      }
      work.experts.back().count += visit.count;
      int64_t next = visit.first;
      for (const int32_t count : loads.by_span(visit.source, peers_.index, visit.expert)) {
        work.contributions.insert(work.contributions.end(), count > 0 ? 1 : 0,
                                  {matrix, next, count});
        next += count;
      }
    }
    for (const KernelCall& kernel : call_.kernels_for(work)) {
      RETURN_IF_ERROR(launch(kernel));
    }
    return absl::OkStatus();
  }

  absl::Status work_alone(const Loads& loads) {
    for (const Round& round : rounds_.front()) {
      RETURN_IF_ERROR(work(loads, round, call_.rooms.home, routing_.starts[round.front().expert]));
    }
    return absl::OkStatus();
  }

  // While a round is computed, the one before it goes home and the one after it arrives.
  absl::Status work_with_peers(const Loads& loads) {
    const size_t count = std::ranges::max_element(rounds_, {}, &std::vector<Round>::size)->size();
    RETURN_IF_ERROR(start({exchange_for(0, /*goes_home=*/false)}));
    RETURN_IF_ERROR(start({exchange_for(1, /*goes_home=*/false)}));
    for (size_t index = 0; index < count; ++index) {
      RETURN_IF_ERROR(stream_.finish());
      if (const std::vector<Round>& own = rounds_[peers_.index]; index < own.size()) {
        RETURN_IF_ERROR(work(loads, own[index], call_.rooms.visitors[index % 2], 0));
      }
      RETURN_IF_ERROR(start(
          {exchange_for(index, /*goes_home=*/true), exchange_for(index + 2, /*goes_home=*/false)}));
    }
    RETURN_IF_ERROR(stream_.finish());
    return stream_.finish();
  }

  absl::Status start(std::vector<Exchange> exchanges) {
    return stream_.start([exchanges = std::move(exchanges), &peers = peers_,
                          site = site_](Collectives& collectives) {
      collectives.site = site;
      for (const auto& [sends, receives] : exchanges) {
        RETURN_IF_ERROR(sends.empty() && receives.empty()
                            ? absl::OkStatus()
                            : collectives.exchange(peers, sends, receives));
      }
      return absl::OkStatus();
    });
  }

  void add_transfers(std::vector<Transfer>& transfers, int64_t peer, const SlotViews& slots,
                     bool goes_home) const {
    const TensorView none;
    for (const TensorView* view : {&slots.inputs, goes_home ? &none : &slots.weights,
                                   goes_home ? &slots.weight_gradients : &slots.gradients}) {
      if (view->data != nullptr) {
        transfers.push_back({peers_.ranks[peer], {view->data, view->data + view->bytes()}});
      }
    }
  }

  // This rank's part in every holder's round of that index.
  Exchange exchange_for(size_t index, bool goes_home) const {
    Exchange exchange;
    std::vector<Transfer>& at_home = goes_home ? exchange.receives : exchange.sends;
    std::vector<Transfer>& at_holder = goes_home ? exchange.sends : exchange.receives;
    for (int64_t holder = 0; holder < peers_.size(); ++holder) {
      if (index >= rounds_[holder].size()) {
        continue;
      }
      for (const auto [expert, source, first, count] : rounds_[holder][index]) {
        if (source == peers_.index) {
          const int64_t start = routing_.starts[holder * call_.sizes.own_experts + expert];
          add_transfers(at_home, holder, call_.slots_in(call_.rooms.home, start, count), goes_home);
        }
        if (holder == peers_.index) {
          add_transfers(at_holder, source,
                        call_.slots_in(call_.rooms.visitors[index % 2], first, count), goes_home);
        }
      }
    }
    return exchange;
  }

  absl::Status combine() {
    const KernelCall& call = call_.call;
    TensorView places = call_.choices();
    places.data = call.workspace.data() + call_.rooms.places;
    RETURN_IF_ERROR(launch({kCombineSlots,
                            {home().inputs, places, call_.choices()},
                            {call.outputs[0]},
                            {{"grains", call.integer("grains")},
                             {"grain_size", shared_experts() / call.integer("grains")},
                             {"first_expert", first_expert()}}}));
    return call_.sizes.is_backward
               ? launch({"select_tokens_grad",
                         {home().weight_gradients, indices(call_.rooms.weight_places)},
                         {flattened(call.outputs[1], 1)}})
               : absl::OkStatus();
  }

  Device& device_;
  CommunicationStream& stream_;
  const ExpertCall call_;
  const RankGroup& peers_;
  const std::string_view site_;
  Routing routing_;
  std::vector<std::vector<Round>> rounds_;  // By their holder.
};

}  // namespace

// A round may start at any slot, and a kernel may depend on how its tensors are aligned.
absl::Status prepare_experts(Device& device, const KernelCall& call, const RankGroup& peers) {
  const ExpertCall experts(call, peers.size());
  for (const int64_t first : {0, 1, 2, 4}) {
    for (const KernelCall& kernel :
         experts.kernels_for({experts.slots_in(experts.rooms.home, first, 1), first})) {
      RETURN_IF_ERROR(device.prepare(kernel));
    }
  }
  return absl::OkStatus();
}

absl::Status run_experts(Device& device, CommunicationStream& stream, const KernelCall& call,
                         const RankGroup& peers, std::string_view site) {
  return ExpertStep(device, stream, call, peers, site).run();
}

}  // namespace lockstep
