#include "runtime/transport/thread_transport.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

namespace lockstep {
namespace {

// One rank's end of one channel.
struct Port {
  std::condition_variable wake_up;
  // By receiver. An offer stays until the receiver has copied it.
  std::map<int, std::deque<std::span<std::byte>>> offers;
};

// What the ranks share. `mutex` guards all of it.
struct Switchboard {
  explicit Switchboard(size_t ranks) : ports(ranks * kChannelCount) {}

  Port& port(int rank, Stream stream) { return ports[rank * kChannelCount + channel_of(stream)]; }

  std::mutex mutex;
  std::vector<Port> ports;
  absl::Status status;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(std::shared_ptr<Switchboard> board, int rank, Device& device)
      : board_(std::move(board)), rank_(rank), device_(device) {}

  int rank() const override { return rank_; }
  const char* name() const override { return "threads"; }

  absl::Status exchange(const Route& route, std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    const Stream stream = route.stream;
    RETURN_IF_ERROR(device_.synchronize(stream));
    std::unique_lock lock(board_->mutex);
    Port& port = board_->port(rank_, stream);
    for (const Transfer& send : sends) {
      port.offers[send.peer].push_back(send.bytes);
      board_->port(send.peer, stream).wake_up.notify_all();
    }
    for (const Transfer& transfer : receives) {
      RETURN_IF_ERROR(receive(stream, transfer, lock));
    }
    const auto is_taken = [&](const Transfer& send) { return port.offers[send.peer].empty(); };
    return wait_until(stream, lock, [&] { return std::ranges::all_of(sends, is_taken); });
  }

  void abort(const absl::Status& cause) override {
    const std::lock_guard lock(board_->mutex);
    abort_while_locked(cause);
  }

 private:
  absl::Status receive(Stream stream, const Transfer& transfer,
                       std::unique_lock<std::mutex>& lock) {
    Port& sender = board_->port(transfer.peer, stream);
    auto& offers = sender.offers[rank_];
    RETURN_IF_ERROR(wait_until(stream, lock, [&] { return !offers.empty(); }));
    const std::span<std::byte> source = offers.front();
    if (source.size() != transfer.bytes.size()) {
      abort_while_locked(failure("rank ", transfer.peer, " sent ", source.size(), " bytes to rank ",
                                 rank_, ", which expected ", transfer.bytes.size(), "."));
      return board_->status;
    }
    lock.unlock();
    RETURN_IF_ERROR(device_.copy(stream, source, transfer.bytes.data()));
    RETURN_IF_ERROR(device_.synchronize(stream));
    lock.lock();
    offers.pop_front();
    if (offers.empty()) {
      sender.wake_up.notify_all();
    }
    return absl::OkStatus();
  }

  template <typename Condition>
  absl::Status wait_until(Stream stream, std::unique_lock<std::mutex>& lock, Condition condition) {
    board_->port(rank_, stream).wake_up.wait(lock, [&] {
      return !board_->status.ok() || condition();
    });
    return board_->status;
  }

  void abort_while_locked(const absl::Status& cause) {
    board_->status.Update(cause);
    for (Port& port : board_->ports) {
      port.wake_up.notify_all();
    }
  }

  const std::shared_ptr<Switchboard> board_;
  const int rank_;
  Device& device_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> make_thread_transports(std::span<Device* const> devices) {
  const auto board = std::make_shared<Switchboard>(devices.size());
  std::vector<std::unique_ptr<Transport>> transports;
  for (Device* device : devices) {
    const auto rank = static_cast<int>(transports.size());
    transports.push_back(std::make_unique<ThreadTransport>(board, rank, *device));
  }
  return transports;
}

}  // namespace lockstep
