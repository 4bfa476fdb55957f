#include "models/manual/launcher.h"

#include "runtime/transport/pinned_counts.h"

namespace lockstep::manual {
namespace {

RankGroup along(int64_t size, int64_t stride, int rank) {
  const RankAxis axis = {size, stride};
  return group_along({&axis, 1}, rank);
}

}  // namespace

Groups::Groups(const Layout& layout, HeadCounts heads, int rank)
    : tensor(along(layout.tensor, 1, rank)),
      key_value(along(std::max<int64_t>(layout.tensor / heads.key_value, 1), 1, rank)),
      sharding(along(layout.sharding, layout.tensor, rank)),
      copies(along(layout.data / layout.sharding, layout.sharding * layout.tensor, rank)),
      pipeline(along(layout.pipeline, layout.ranks_per_stage(), rank)),
      ends({{pipeline.ranks.front(), pipeline.ranks.back()}, is_first_stage() ? 0 : 1}),
      world(along(layout.ranks(), 1, rank)) {}

void Groups::announce(Transport& transport) const {
  const bool is_on_an_end = pipeline.size() > 1 && (is_first_stage() || is_last_stage());
  const bool exchanges_words = !transport.adds_up(ElementType::kInt64, ElementType::kInt64);
  for (const RankGroup* group : {&tensor, &key_value, &sharding, &copies, &ends, &world}) {
    if (group->size() > 1 && (group != &ends || is_on_an_end)) {
      transport.expect({Stream::kCommunication, group->ranks}, group != &world || exchanges_words);
    }
  }
  const auto link = [&](int64_t direction, Stream send, Stream receive) {
    const int peer = pipeline.ranks[pipeline.index + direction];
    transport.expect({send, std::array{transport.rank(), peer}}, true);
    transport.expect({receive, std::array{peer, transport.rank()}}, true);
  };
  if (!is_first_stage()) {
    link(-1, Stream::kSendPrevious, Stream::kReceivePrevious);
  }
  if (!is_last_stage()) {
    link(1, Stream::kSendNext, Stream::kReceiveNext);
  }
}

Launcher::Launcher(Device& device, Transport& transport, std::span<std::byte> workspace)
    : device_(device), workspace_(workspace) {
  for (int stream = 0; stream < kStreamCount; ++stream) {
    streams_.emplace_back(device, transport, static_cast<Stream>(stream));
  }
}

void Launcher::operator()(const char* kernel, Tensors inputs, Tensors outputs,
                          std::vector<KernelAttribute> attributes, const RankGroup& shards) {
  if (status_.ok()) {
    KernelCall call = {kernel,     std::move(inputs), std::move(outputs), std::move(attributes),
                       workspace_, shards.index,      shards.size()};
    named_kernels_.spell_out(call);
    status_ = is_rehearsing_ ? device_.prepare(call) : device_.launch(Stream::kCompute, call);
  }
}

void Launcher::rehearse(absl::FunctionRef<void()> step) {
  is_rehearsing_ = true;
  step();
  is_rehearsing_ = false;
}

void Launcher::overlapping(std::function<void()> meanwhile) { meanwhile_ = std::move(meanwhile); }

void Launcher::communicate(const RankGroup& group, const CommunicationStream::Work& work) {
  const std::function<void()> meanwhile = std::exchange(meanwhile_, nullptr);
  CommunicationStream& stream = on(Stream::kCommunication);
  if (communicates() && group.size() > 1) {
    status_ = meanwhile ? stream.start(work) : stream.run(work);
  }
  if (meanwhile) {
    meanwhile();
  }
  if (status_.ok() && !stream.is_idle()) {
    status_ = stream.finish();
  }
}

void Launcher::all_reduce(const RankGroup& group, Tensors parts, Tensors results) {
  communicate(group, [&group, parts = std::move(parts), results = std::move(results),
                      room = workspace_](Collectives& collectives) {
    collectives.site = "an all-reduce";
    return collectives.all_reduce(group, parts, results, room);
  });
}

void Launcher::reduce_scatter(const RankGroup& group, Tensors parts, Tensors shards,
                              int64_t dimension) {
  communicate(group, [&group, parts = std::move(parts), shards = std::move(shards), dimension,
                      room = workspace_](Collectives& collectives) {
    collectives.site = "a reduce-scatter";
    return collectives.reduce_scatter(group, parts, shards, dimension, room);
  });
}

void Launcher::all_gather(const RankGroup& group, Tensors shards, Tensors wholes,
                          int64_t dimension) {
  communicate(group, [&group, shards = std::move(shards), wholes = std::move(wholes), dimension,
                      room = workspace_](Collectives& collectives) {
    collectives.site = "an all-gather";
    return collectives.all_gather(group, shards, wholes, dimension, room);
  });
}

void Launcher::start_send(Stream stream, int peer, Tensors tensors) {
  hold_send(stream, peer, std::move(tensors));
  if (communicates()) {
    status_ = std::exchange(held_send_, nullptr)();
  }
}

void Launcher::hold_send(Stream stream, int peer, Tensors tensors) {
  if (!communicates()) {
    return;
  }
  const PinnedCounts counts(tensors, [](const TensorView& view) {
    return std::vector(view.live, view.live + view.rows());
  });
  held_send_ = [this, stream, peer, counts, tensors = std::move(tensors)] {
    return on(stream).start([peer, counts, tensors](Collectives& collectives) {
      collectives.site = "a send";
      return collectives.send(peer, tensors);
    });
  };
}

void Launcher::finish_send(Stream stream) {
  if (status_.ok() && !on(stream).is_idle()) {
    status_ = on(stream).finish();
  }
}

void Launcher::receive(Stream stream, int peer, const Tensors& tensors) {
  const auto work = [peer, tensors](Collectives& collectives) {
    collectives.site = "a receive";
    return collectives.receive(peer, tensors);
  };
  const std::function<absl::Status()> send = std::exchange(held_send_, nullptr);
  if (communicates()) {
    status_ = send ? on(stream).start(work) : on(stream).run(work);
  }
  if (status_.ok() && send) {
    status_ = send();
  }
  if (status_.ok() && send) {
    status_ = on(stream).finish();
  }
}

}  // namespace lockstep::manual
