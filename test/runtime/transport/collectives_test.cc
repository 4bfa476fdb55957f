#include <numeric>
#include <thread>

#include "common/numerics.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/transport/communication_stream.h"
#include "runtime/transport/thread_transport.h"
#include "test/support/status_matchers.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;

// Passes everything on to a CPU device, and notes what was asked of which stream.
class RecordingDevice : public Device {
 public:
  absl::StatusOr<std::byte*> allocate_arena(int64_t bytes) override {
    return cpu_->allocate_arena(bytes);
  }
  absl::Status upload(Stream stream, std::span<const std::byte> source,
                      std::byte* destination) override {
    return cpu_->upload(note("upload", stream), source, destination);
  }
  absl::Status download(Stream stream, const std::byte* source,
                        std::span<std::byte> destination) override {
    return cpu_->download(note("download", stream), source, destination);
  }
  absl::Status copy(Stream stream, std::span<const std::byte> source,
                    std::byte* destination) override {
    return cpu_->copy(note("work", stream), source, destination);
  }
  bool has_kernel(const std::string& name) const override { return cpu_->has_kernel(name); }
  absl::Status launch(Stream stream, const KernelCall& call) override {
    return cpu_->launch(note("work", stream), call);
  }
  absl::StatusOr<Event> record(Stream stream) override {
    return cpu_->record(note("record", stream));
  }
  absl::Status wait(Stream stream, Event event) override {
    return cpu_->wait(note("wait", stream), event);
  }
  absl::Status synchronize(Stream stream) override { return cpu_->synchronize(stream); }
  std::string description() const override { return "recording"; }

  // Without repeats.
  std::vector<std::string> calls;

 private:
  Stream note(const char* call, Stream stream) {
    const std::string text =
        absl::StrCat(call, stream == Stream::kCompute ? " compute" : " communication");
    if (calls.empty() || calls.back() != text) {
      calls.push_back(text);
    }
    return stream;
  }

  std::unique_ptr<Device> cpu_ = cpu::make_device({&cpu::portable_primitives(), 1, false});
};

void on_ranks(int count, const std::function<void(RecordingDevice&, Transport&)>& work) {
  std::vector<RecordingDevice> devices(count);
  std::vector<Device*> pointers(count);
  std::ranges::transform(devices, pointers.begin(), [](Device& device) { return &device; });
  const auto transports = make_thread_transports(pointers);
  std::vector<std::jthread> threads(count);
  for (int rank = 0; rank < count; ++rank) {
    threads[rank] = std::jthread(work, std::ref(devices[rank]), std::ref(*transports[rank]));
  }
}

RankGroup along(const std::vector<RankAxis>& axes, int rank) { return group_along(axes, rank); }

template <typename Element>
TensorView view_of(std::vector<Element>& elements, Shape shape) {
  return {reinterpret_cast<std::byte*>(elements.data()),
          sizeof(Element) == 8 ? ElementType::kInt64 : ElementType::kFloat32, std::move(shape)};
}

TEST(MeshTest, AGroupIsInTheOrderOfItsShards) {
  EXPECT_THAT(along({{2, 4}, {2, 1}}, 7).ranks, ElementsAre(2, 3, 6, 7));
  EXPECT_THAT(along({{2, 1}, {2, 4}}, 6).ranks, ElementsAre(2, 6, 3, 7));
  EXPECT_EQ(along({{2, 1}, {2, 4}}, 6).index, 1);
  EXPECT_THAT(along({}, 5).ranks, ElementsAre(5));
}

TEST(CollectivesTest, AllReduceFollowsTheTreeAndSkipsDeadTokens) {
  constexpr float kTerms[] = {1, 0x1p-24F, 0x1p-24F, 0x1p-24F, 0x1p-23F, 0x1p-23F};
  constexpr float kTree =
      ((kTerms[0] + kTerms[1]) + (kTerms[2] + kTerms[3])) + (kTerms[4] + kTerms[5]);
  static_assert(kTree != std::accumulate(std::begin(kTerms), std::end(kTerms), 0.0F));
  on_ranks(6, [&](RecordingDevice& device, Transport& transport) {
    const float own = kTerms[transport.rank()];
    std::vector<float> values(6, own);
    const int32_t live[] = {2, 0};
    TensorView tensor = view_of(values, {2, 3, 1});
    tensor.live = live;
    std::vector<std::byte> workspace(reduction_workspace_bytes(6, 4, 6));
    ASSERT_OK(CommunicationStream(device, transport, Stream::kCommunication)
                  .run([&](Collectives& collectives) {
                    return collectives.all_reduce(along({{6, 1}}, transport.rank()), {&tensor, 1},
                                                  {&tensor, 1}, workspace);
                  }));
    EXPECT_THAT(values, ElementsAre(kTree, kTree, own, own, own, own));
    EXPECT_THAT(device.calls,
                ElementsAre("record compute", "wait communication", "work communication",
                            "record communication", "wait compute"));
  });
}

TEST(CollectivesTest, AllReduceAddsLargeIntegerTensorsWithinEachGroup) {
  constexpr int64_t kCount = kReductionPieceElements + 5;
  on_ranks(6, [](RecordingDevice& device, Transport& transport) {
    std::vector<int64_t> values(kCount);
    std::iota(values.begin(), values.end(), int64_t{transport.rank()} << 50);
    std::vector<std::byte> workspace(reduction_workspace_bytes(kCount, 8, 3));
    const std::array tensors = {view_of(values, {kCount})};
    ASSERT_OK(Collectives(device, transport, Stream::kState)
                  .all_reduce(along({{3, 2}}, transport.rank()), tensors, tensors, workspace));
    const int64_t ranks_sum = transport.rank() % 2 == 0 ? 0 + 2 + 4 : 1 + 3 + 5;
    for (int64_t index = 0; index < kCount; ++index) {
      ASSERT_EQ(values[index], (ranks_sum << 50) + 3 * index);
    }
  });
}

TEST(CollectivesTest, AllGatherJoinsAnInnerDimension) {
  on_ranks(3, [](RecordingDevice& device, Transport& transport) {
    const auto rank = static_cast<float>(transport.rank());
    std::vector<float> shard = {rank, 10 + rank};
    std::vector<float> whole(6);
    std::vector<std::byte> workspace(24);
    ASSERT_OK(Collectives(device, transport, Stream::kState)
                  .all_gather(along({{3, 1}}, transport.rank()), std::array{view_of(shard, {2, 1})},
                              std::array{view_of(whole, {2, 3})}, 1, workspace));
    EXPECT_THAT(whole, ElementsAre(0, 1, 2, 10, 11, 12));
  });
}

TEST(CollectivesTest, ABucketIsScatteredInPlaceThroughASmallWorkspaceAndEndsInZeros) {
  on_ranks(3, [](RecordingDevice& device, Transport& transport) {
    const int rank = transport.rank();
    std::vector<int64_t> first = {1, 2, 3, 4, 5, 6, 7};
    std::vector<int64_t> second = {10 * rank};
    std::vector<std::byte> workspace(2 * 3 * 8);
    ASSERT_OK(Collectives(device, transport, Stream::kState)
                  .reduce_scatter(
                      along({{3, 1}}, rank), std::array{view_of(first, {7}), view_of(second, {1})},
                      std::array{view_of(first, {3}), view_of(second, {1})}, 0, workspace));
    const std::vector<int64_t> expected[] = {{3, 6, 9}, {12, 15, 18}, {21, 0, 0}};
    EXPECT_EQ(std::vector(first.begin(), first.begin() + 3), expected[rank]);
    EXPECT_EQ(second[0], rank == 0 ? 30 : 0);
  });
}

TEST(CollectivesTest, TokensAreSharedByTheirLiveCountAndMoveToFeaturesAndBack) {
  on_ranks(2, [](RecordingDevice& device, Transport& transport) {
    const int rank = transport.rank();
    Collectives collectives(device, transport, Stream::kCommunication);
    const RankGroup group = along({{2, 1}}, rank);
    std::vector<std::byte> workspace(256);
    std::vector<float> whole = {1, 2, 3, 4, 5, 6, -1, -1, -1, -1, -1, -1};
    std::vector<float> tokens(6);
    std::vector<float> features(6);
    const int32_t live[] = {3, rank == 0 ? 2 : 1};
    std::array views = {view_of(whole, {1, 6, 2}), view_of(tokens, {1, 3, 2}),
                        view_of(features, {1, 6, 1})};
    views[0].live = views[2].live = live;
    views[1].live = live + 1;
    ASSERT_OK(collectives.reduce_scatter(group, std::array{views[0]}, std::array{views[1]}, 1,
                                         workspace));
    EXPECT_EQ(tokens, rank == 0 ? (std::vector<float>{2, 4, 6, 8, 0, 0})
                                : (std::vector<float>{10, 12, 0, 0, 0, 0}));
    ASSERT_OK(collectives.all_to_all(group, views[1], views[2], 1, 2, workspace));
    EXPECT_THAT(features, ElementsAre(2 + 2 * rank, 6 + 2 * rank, 10 + 2 * rank, 0, 0, 0));
    std::ranges::fill(tokens, 0);
    ASSERT_OK(collectives.all_to_all(group, views[2], views[1], 2, 1, workspace));
    ASSERT_OK(
        collectives.all_gather(group, std::array{views[1]}, std::array{views[0]}, 1, workspace));
    EXPECT_THAT(whole, ElementsAre(2, 4, 6, 8, 10, 12, -1, -1, -1, -1, -1, -1));
  });
}

// Each rank starts a send that the other takes only after starting its own.
TEST(CommunicationStreamTest, StartedWorkDoesNotHoldUpItsCaller) {
  const std::array devices = {cpu::make_device({&cpu::portable_primitives()}),
                              cpu::make_device({&cpu::portable_primitives()})};
  const auto transports = make_thread_transports(std::array{devices[0].get(), devices[1].get()});
  const auto swap = [&](int rank) {
    std::vector<int64_t> own = {rank + 7};
    std::vector<int64_t> other = {0};
    CommunicationStream sends(*devices[rank], *transports[rank], Stream::kSendNext);
    ASSERT_OK(sends.start([&](Collectives& collectives) {
      return collectives.send(1 - rank, std::array{view_of(own, {1})});
    }));
    ASSERT_OK(CommunicationStream(*devices[rank], *transports[rank], Stream::kReceiveNext)
                  .run([&](Collectives& collectives) {
                    return collectives.receive(1 - rank, std::array{view_of(other, {1})});
                  }));
    ASSERT_OK(sends.finish());
    EXPECT_EQ(other[0], 8 - rank);
  };
  const std::jthread second(swap, 1);
  swap(0);
}

TEST(ThreadTransportTest, SizesThatDisagreeFailBothRanks) {
  on_ranks(2, [](RecordingDevice& /*device*/, Transport& transport) {
    std::vector<std::byte> bytes(4 + transport.rank());
    const std::vector<Transfer> one = {{1 - transport.rank(), bytes}};
    const absl::Status status = transport.rank() == 0
                                    ? transport.exchange({Stream::kCommunication}, one, {})
                                    : transport.exchange({Stream::kCommunication}, {}, one);
    EXPECT_EQ(status.message(), "rank 0 sent 4 bytes to rank 1, which expected 5.");
  });
}

TEST(ThreadTransportTest, ASendIsNotBufferedAndAnAbortEndsIt) {
  on_ranks(2, [](RecordingDevice& /*device*/, Transport& transport) {
    if (transport.rank() == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      transport.abort(failure("rank 1 gave up"));
      return;
    }
    std::vector<std::byte> bytes(4);
    const std::vector<Transfer> sends = {{1, bytes}};
    EXPECT_EQ(transport.exchange({Stream::kCommunication}, sends, {}).message(), "rank 1 gave up");
  });
}

}  // namespace
}  // namespace lockstep
