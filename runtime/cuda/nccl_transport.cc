// NCCL runs one communicator's calls in order, so each channel of each group of ranks has its own,
// and so has each direction between two stages. All are non-blocking, so that a rank can give up.
//
// Everything is connected before the first step. Connecting allocates, allocating waits for the
// GPU, and in a step the GPU may be waiting in a receive for this very rank's next send.
#include "runtime/cuda/nccl_transport.h"

#include <map>
#include <ranges>
#include <thread>

#include <nccl.h>

#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/watchdog.h"

namespace lockstep::cuda {
namespace {

constexpr std::chrono::milliseconds kPause(20);
// Earlier versions cannot abort several communicators at once.
constexpr int kOldestVersion = NCCL_VERSION(2, 26, 0);

absl::Status checked(ncclResult_t result, const char* call) {
  return result == ncclSuccess || result == ncclInProgress
             ? absl::OkStatus()
             : failure(call, " failed: ", ncclGetErrorString(result), ": ",
                       ncclGetLastError(nullptr), ".");
}

ncclDataType_t data_type(ElementType type) {
  if (element_bytes(type) == 2) {
    return type == ElementType::kBfloat16 ? ncclBfloat16 : ncclFloat16;
  }
  return type == ElementType::kInt64 ? ncclInt64 : ncclFloat32;
}

// The first failure of any of a process's ranks.
class SharedStatus {
 public:
  explicit SharedStatus(std::function<void(const absl::Status&)> on_failure)
      : on_failure_(std::move(on_failure)) {}

  absl::Status get() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void fail(const absl::Status& cause) {
    std::unique_lock lock(mutex_);
    const bool is_first = status_.ok();
    status_.Update(cause);
    lock.unlock();
    if (is_first && on_failure_) {
      on_failure_(cause);
    }
  }

 private:
  const std::function<void(const absl::Status&)> on_failure_;
  mutable std::mutex mutex_;
  absl::Status status_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(int rank, CudaDevice& device, const NcclOptions& options,
                std::shared_ptr<SharedStatus> status)
      : rank_(rank),
        device_(device),
        is_exact_(options.is_exact),
        status_(std::move(status)),
        watchdog_(options.timeout),
        timer_([this](const std::stop_token& stop) { keep_time(stop); }),
        poller_([this](const std::stop_token& stop) { watch(stop); }) {}

  // A run ends with all ranks agreeing on its digest, so nothing is in flight. An orderly
  // ncclCommFinalize would wait for peers that this same thread has yet to destroy.
  ~NcclTransport() override {
    poller_.request_stop();
    poller_.join();
  }

  int rank() const override { return rank_; }
  const char* name() const override { return "nccl"; }
  bool blocks() const override { return false; }
  absl::Status status() const override { return status_->get(); }
  void abort(const absl::Status& cause) override { status_->fail(cause); }

  // NCCL's order of additions changes with the ranks and the size.
  bool adds_up(ElementType parts, ElementType result) const override {
    return parts == result && (parts == ElementType::kInt64 || !is_exact_);
  }

  void expect(const Route& route, bool exchanges) override {
    const std::lock_guard lock(mutex_);
    Link& link = links_[key_of(route)];
    link.stream = route.stream;
    link.exchanges |= exchanges;
  }

  // A line for each communicator in which this rank comes first.
  absl::StatusOr<std::string> introduce() override {
    int version = 0;
    RETURN_IF_FAILED(ncclGetVersion, &version);
    if (version < kOldestVersion) {
      return refusal("libnccl.so.2 has version ", version, ", and Lockstep needs ", kOldestVersion,
                     ".\n  Put a newer one on LD_LIBRARY_PATH.");
    }
    std::string lines;
    for (const auto& [key, link] : links_) {
      if (key.second.front() == rank_) {
        ncclUniqueId id;
        RETURN_IF_FAILED(ncclGetUniqueId, &id);
        absl::StrAppend(&lines, label_of(key),
                        absl::BytesToHexString({id.internal, sizeof(id.internal)}), "\n");
      }
    }
    return lines;
  }

  // All ranks go through their communicators in one order, so none waits for ever.
  absl::Status connect(const std::string& introductions) override {
    RETURN_IF_ERROR(device_.make_current());
    for (auto& [key, link] : links_) {
      const size_t line = introductions.find(label_of(key));
      if (line == std::string::npos) {
        return failure("rank ", key.second.front(), " does not expect rank ", rank_, ".");
      }
      ncclUniqueId id;
      absl::HexStringToBytes(introductions.substr(line + label_of(key).size(), 2 * sizeof(id)))
          .copy(id.internal, sizeof(id.internal));
      const Route route = {link.stream, key.second, "connecting"};
      RETURN_IF_ERROR(issue(route, [&] { return start_communicator(route, id, link); }));
      RETURN_IF_ERROR(link.exchanges ? greet_peers(route) : absl::OkStatus());
      RETURN_IF_ERROR(is_between_stages(route) ? absl::OkStatus() : try_a_sum(route));
    }
    return status();
  }

  absl::Status exchange(const Route& route, std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    RETURN_IF_ERROR(copy_own(route.stream, sends, receives));
    const auto is_own = [&](const Transfer& transfer) { return transfer.peer == rank_; };
    if (std::ranges::all_of(sends, is_own) && std::ranges::all_of(receives, is_own)) {
      return status();
    }
    return issue_group(route, [&](ncclComm_t communicator, cudaStream_t stream) -> absl::Status {
      for (const Transfer& send : sends | std::views::filter(std::not_fn(is_own))) {
        RETURN_IF_FAILED(ncclSend, send.bytes.data(), send.bytes.size(), ncclUint8,
                         index_in(route, send.peer), communicator, stream);
      }
      for (const Transfer& receive : receives | std::views::filter(std::not_fn(is_own))) {
        RETURN_IF_FAILED(ncclRecv, receive.bytes.data(), receive.bytes.size(), ncclUint8,
                         index_in(route, receive.peer), communicator, stream);
      }
      return absl::OkStatus();
    });
  }

  absl::Status all_reduce(const Route& route, std::span<const TensorView> parts,
                          std::span<const TensorView> results) override {
    return issue_group(route, [&](ncclComm_t communicator, cudaStream_t stream) -> absl::Status {
      for (size_t index = 0; index < parts.size(); ++index) {
        for (const LiveRun run : joined_runs(parts[index])) {
          RETURN_IF_FAILED(ncclAllReduce, parts[index].element(run.offset),
                           results[index].element(run.offset), run.count,
                           data_type(parts[index].type), ncclSum, communicator, stream);
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  using Key = std::pair<int, std::vector<int>>;  // A channel and its ranks.

  struct Link {
    Stream stream = Stream::kCommunication;
    bool exchanges = false;
    ncclComm_t communicator = nullptr;
  };

  static Key key_of(const Route& route) {
    return {channel_of(route.stream), {route.ranks.begin(), route.ranks.end()}};
  }
  static std::string label_of(const Key& key) {
    return absl::StrCat("[", key.first, ":", absl::StrJoin(key.second, ","), "]");
  }
  static int index_in(const Route& route, int rank) {
    return static_cast<int>(std::ranges::find(route.ranks, rank) - route.ranks.begin());
  }
  static bool is_between_stages(const Route& route) { return route.stream > Stream::kState; }

  absl::Status start_communicator(const Route& route, const ncclUniqueId& id, Link& link) const {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (is_between_stages(route)) {
      // A receive that starts early holds its blocks until the data comes.
      config.minCTAs = 1;
      config.maxCTAs = 4;
    }
    RETURN_IF_FAILED(ncclCommInitRankConfig, &link.communicator,
                     static_cast<int>(route.ranks.size()), id, index_in(route, rank_), &config);
    return absl::OkStatus();
  }

  // NCCL connects two ranks when they first exchange something.
  absl::Status greet_peers(const Route& route) {
    std::vector<Transfer> sends;
    std::vector<Transfer> receives;
    for (const int peer : route.ranks) {
      if (peer != rank_ && (!is_between_stages(route) || peer == route.ranks.back())) {
        sends.push_back({peer, {device_.scratch(), 1}});
      }
      if (peer != rank_ && (!is_between_stages(route) || peer == route.ranks.front())) {
        receives.push_back({peer, {device_.scratch() + (peer + 1) * kBufferAlignment, 1}});
      }
    }
    RETURN_IF_ERROR(exchange(route, sends, receives));
    return device_.synchronize(route.stream);
  }

  // Whatever NCCL sets up for its first all-reduce, it then does not do in a step.
  absl::Status try_a_sum(const Route& route) {
    const TensorView word = {device_.scratch(), ElementType::kInt64, {1}};
    RETURN_IF_ERROR(all_reduce(route, {&word, 1}, {&word, 1}));
    return device_.synchronize(route.stream);
  }

  absl::Status copy_own(Stream stream, std::span<const Transfer> sends,
                        std::span<const Transfer> receives) {
    auto send = sends.begin();
    for (const Transfer& receive : receives) {
      if (receive.peer == rank_) {
        send = std::ranges::find(send, sends.end(), rank_, &Transfer::peer);
        if (send == sends.end() || send->bytes.size() != receive.bytes.size()) {
          return failure("rank ", rank_, " does not send itself what it expects.");
        }
        RETURN_IF_ERROR(device_.copy(stream, (send++)->bytes, receive.bytes.data()));
      }
    }
    return absl::OkStatus();
  }

  // Sends are not buffered, so calls that must advance together need a group.
  absl::Status issue_group(const Route& route,
                           absl::FunctionRef<absl::Status(ncclComm_t, cudaStream_t)> calls) {
    return issue(route, [&]() -> absl::Status {
      RETURN_IF_FAILED(ncclGroupStart);
      absl::Status status =
          calls(links_.at(key_of(route)).communicator, device_.stream_of(route.stream));
      status.Update(checked(ncclGroupEnd(), "ncclGroupEnd"));
      return status;
    });
  }

  // Returns once the work is on its stream, where later work may follow it.
  absl::Status issue(const Route& route, absl::FunctionRef<absl::Status()> calls) {
    const auto link = links_.find(key_of(route));
    if (link == links_.end()) {
      return failure("no communicator was made for these ranks.");
    }
    RETURN_IF_ERROR(device_.make_current());
    watchdog_.begin(route);
    std::unique_lock lock(mutex_);
    RETURN_IF_ERROR(status());
    RETURN_IF_ERROR(calls());
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
      RETURN_IF_ERROR(status());
      RETURN_IF_FAILED(ncclCommGetAsyncError, link->second.communicator, &state);
      RETURN_IF_ERROR(checked(state, "NCCL"));
    }
    lock.unlock();
    return watchdog_.end(route, device_.stream_of(route.stream));
  }

  absl::Status find_fault() {
    RETURN_IF_ERROR(device_.make_current());
    RETURN_IF_ERROR(watchdog_.poll());
    const std::lock_guard lock(mutex_);
    for (const auto& [key, link] : links_) {
      ncclResult_t state = ncclSuccess;
      if (link.communicator != nullptr) {
        RETURN_IF_FAILED(ncclCommGetAsyncError, link.communicator, &state);
      }
      RETURN_IF_ERROR(checked(state, "NCCL"));
    }
    return absl::OkStatus();
  }

  void report(const absl::Status& fault) {
    if (!fault.ok()) {
      abort(failure("rank ", rank_, ": ", fault.message(), watchdog_.describe_waiting(),
                    "\n  Look for an error, or a stopped process, on those ranks."));
    }
  }

  void watch(const std::stop_token& stop) {
    while (!stop.stop_requested() && status().ok()) {
      std::this_thread::sleep_for(kPause);
      report(find_fault());
    }
    close();
  }

  // Aborting may hang as well, and then nothing is left but to end the process.
  void keep_time(const std::stop_token& stop) {
    constexpr std::chrono::seconds kGrace(30);
    for (auto waited = kPause; !stop.stop_requested();
         waited += status().ok() ? 0 * kPause : kPause) {
      std::this_thread::sleep_for(kPause);
      report(watchdog_.check_deadline());
      if (waited > kGrace) {
        std::fprintf(stderr, "%s\n", std::string(status().message()).c_str());
        std::_Exit(1);
      }
    }
  }

  // Ends the kernels that are waiting, which frees whoever waits for their streams. In one group,
  // as freeing one communicator waits for the kernels of the others.
  void close() {
    const std::lock_guard lock(mutex_);
    absl::Status result = device_.make_current();
    result.Update(checked(ncclGroupStart(), "ncclGroupStart"));
    for (auto& [key, link] : links_) {
      if (link.communicator != nullptr) {
        result.Update(
            checked(ncclCommAbort(std::exchange(link.communicator, nullptr)), "ncclCommAbort"));
      }
    }
    result.Update(checked(ncclGroupEnd(), "ncclGroupEnd"));
    if (!result.ok()) {
      std::fprintf(stderr, "rank %d: %s\n", rank_, std::string(result.message()).c_str());
    }
  }

  const int rank_;
  CudaDevice& device_;
  const bool is_exact_;
  const std::shared_ptr<SharedStatus> status_;
  Watchdog watchdog_;
  // NCCL takes one thread at a time on a GPU. It also guards changes to the links.
  std::mutex mutex_;
  std::map<Key, Link> links_;
  std::jthread timer_;
  std::jthread poller_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> make_nccl_transports(std::span<Device* const> devices,
                                                             const NcclOptions& options) {
  const auto status = std::make_shared<SharedStatus>(options.on_failure);
  std::vector<std::unique_ptr<Transport>> transports;
  for (Device* device : devices) {
    const int rank = options.first_rank + static_cast<int>(transports.size());
    transports.push_back(
        std::make_unique<NcclTransport>(rank, *static_cast<CudaDevice*>(device), options, status));
  }
  return transports;
}

}  // namespace lockstep::cuda
