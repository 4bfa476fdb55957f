#pragma once

#include "absl/functional/function_ref.h"

#include "runtime/device/named_kernels.h"
#include "runtime/job/layout.h"
#include "runtime/transport/communication_stream.h"

namespace lockstep::manual {

// The groups that one rank belongs to.
struct Groups {
  Groups(const Layout& layout, HeadCounts heads, int rank);

  void announce(Transport& transport) const;

  bool is_first_stage() const { return pipeline.index == 0; }
  bool is_last_stage() const { return pipeline.index + 1 == pipeline.size(); }

  RankGroup tensor;
  RankGroup key_value;  // The tensor ranks that share one KV head; one rank if there are enough.
  RankGroup sharding;   // The data ranks that share one copy of the optimizer's state.
  RankGroup copies;     // The data ranks that have the same shard of it.
  RankGroup pipeline;
  RankGroup ends;  // Of the pipeline, for a rank on one of them.
  RankGroup world;
};

// Launches kernels and collectives. After an error it does nothing, so that the passes read as
// straight-line code and the status is checked once.
class Launcher {
 public:
  using Tensors = std::vector<TensorView>;

  Launcher(Device& device, Transport& transport, std::span<std::byte> workspace);

  void operator()(const char* kernel, Tensors inputs, Tensors outputs,
                  std::vector<KernelAttribute> attributes = {}, const RankGroup& shards = {{0}});

  // The kernels that `step` launches are only prepared, and nothing is sent or received.
  void rehearse(absl::FunctionRef<void()> step);

  // The next collective runs beside the kernels that `meanwhile` launches.
  void overlapping(std::function<void()> meanwhile);

  // A group of one rank does nothing, so its results must be its operands.
  void all_reduce(const RankGroup& group, Tensors parts, Tensors results);
  void all_reduce(const RankGroup& group, const Tensors& tensors) {
    all_reduce(group, tensors, tensors);
  }
  void reduce_scatter(const RankGroup& group, Tensors parts, Tensors shards, int64_t dimension);
  void all_gather(const RankGroup& group, Tensors shards, Tensors wholes, int64_t dimension);

  void start_send(Stream stream, int peer, Tensors tensors);
  // Starts it only behind the next receive(), so that this rank takes the two in its peer's order.
  void hold_send(Stream stream, int peer, Tensors tensors);
  // Of the oldest send on the stream, if there is one.
  void finish_send(Stream stream);
  void receive(Stream stream, int peer, const Tensors& tensors);

  const absl::Status& status() const { return status_; }

 private:
  void communicate(const RankGroup& group, const CommunicationStream::Work& work);
  bool communicates() const { return status_.ok() && !is_rehearsing_; }
  CommunicationStream& on(Stream stream) { return streams_[static_cast<int>(stream)]; }

  Device& device_;
  std::span<std::byte> workspace_;
  NamedKernels named_kernels_;
  absl::Status status_;
  bool is_rehearsing_ = false;
  std::function<void()> meanwhile_;
  std::function<absl::Status()> held_send_;
  std::deque<CommunicationStream> streams_;
};

}  // namespace lockstep::manual
