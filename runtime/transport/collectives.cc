#include "runtime/transport/collectives.h"

#include <algorithm>

#include "common/check.h"
#include "common/numerics.h"

namespace lockstep {

absl::Status Collectives::all_reduce(const RankGroup& group, const TensorView& tensor,
                                     std::span<std::byte> workspace) {
  if (group.size() == 1) {
    return absl::OkStatus();
  }
  const int64_t size = element_bytes(tensor.type);
  LOCKSTEP_CHECK(std::ssize(workspace) >=
                 reduction_workspace_bytes(tensor.elements(), size, group.size()));
  RETURN_IF_ERROR(order(Stream::kCompute, Stream::kCommunication));
  for (int64_t index = 0; index < live_run_count(tensor); ++index) {
    const LiveRun run = live_run(tensor, index);
    for (int64_t done = 0; done < run.count; done += kReductionPieceElements) {
      RETURN_IF_ERROR(reduce_piece(group, tensor.type, tensor.data + (run.offset + done) * size,
                                   std::min(kReductionPieceElements, run.count - done),
                                   workspace.data()));
    }
  }
  return order(Stream::kCommunication, Stream::kCompute);
}

absl::Status Collectives::reduce_piece(const RankGroup& group, ElementType type, std::byte* piece,
                                       int64_t count, std::byte* workspace) {
  const int64_t size = element_bytes(type);
  const auto share_of = [&](int64_t member) {
    return std::span(piece + count * member / group.size() * size,
                     piece + count * (member + 1) / group.size() * size);
  };
  const std::span<std::byte> share = share_of(group.index);
  own_.clear();
  others_.clear();
  for (int64_t member = 0; member < group.size(); ++member) {
    others_.push_back({group.ranks[member], share_of(member)});
    own_.push_back({group.ranks[member], {workspace + member * share.size(), share.size()}});
  }
  RETURN_IF_ERROR(transport_.exchange(Stream::kCommunication, others_, own_));

  const int64_t elements = std::ssize(share) / size;
  sum_.inputs[0] = {workspace, type, {group.size(), elements}};
  sum_.outputs[0] = {share.data(), type, {elements}};
  RETURN_IF_ERROR(device_.launch(Stream::kCommunication, sum_));

  own_.erase(own_.begin() + group.index);
  others_.erase(others_.begin() + group.index);
  for (Transfer& transfer : own_) {
    transfer.bytes = share;
  }
  return transport_.exchange(Stream::kCommunication, own_, others_);
}

absl::Status Collectives::all_gather(const RankGroup& group, const TensorView& shard,
                                     int64_t dimension, const TensorView& result,
                                     std::span<std::byte> workspace) {
  LOCKSTEP_CHECK(std::ssize(workspace) >= result.bytes());
  RETURN_IF_ERROR(order(Stream::kCompute, Stream::kCommunication));
  const size_t bytes = shard.bytes();
  own_.clear();
  others_.clear();
  for (int64_t member = 0; member < group.size(); ++member) {
    own_.push_back({group.ranks[member], {shard.data, bytes}});
    others_.push_back({group.ranks[member], workspace.subspan(member * bytes, bytes)});
  }
  RETURN_IF_ERROR(transport_.exchange(Stream::kCommunication, own_, others_));
  concatenate_.inputs[0] = {workspace.data(), shard.type, {group.size(), shard.elements()}};
  concatenate_.outputs[0] = result;
  concatenate_.attributes[0].values[0] = static_cast<double>(dimension);
  RETURN_IF_ERROR(device_.launch(Stream::kCommunication, concatenate_));
  return order(Stream::kCommunication, Stream::kCompute);
}

absl::Status Collectives::order(Stream earlier, Stream later) {
  ASSIGN_OR_RETURN(const Event event, device_.record(earlier));
  return device_.wait(later, event);
}

}  // namespace lockstep
