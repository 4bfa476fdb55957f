#include "runtime/transport/thread_transport.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>

namespace lockstep {
namespace {

// What the ranks share. `mutex` guards all of it.
struct Switchboard {
  explicit Switchboard(size_t ranks) : wake_ups(ranks), offers(ranks) {}

  std::mutex mutex;
  std::vector<std::condition_variable> wake_ups;
  // By sender, then by receiver. An offer stays until the receiver has copied it.
  std::vector<std::map<int, std::span<std::byte>>> offers;
  absl::Status status;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(std::shared_ptr<Switchboard> board, int rank, Device& device)
      : board_(std::move(board)), rank_(rank), device_(device) {}

  int rank() const override { return rank_; }

  absl::Status exchange(Stream stream, std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    RETURN_IF_ERROR(device_.synchronize(stream));
    std::unique_lock lock(board_->mutex);
    for (const Transfer& send : sends) {
      board_->offers[rank_][send.peer] = send.bytes;
      board_->wake_ups[send.peer].notify_one();
    }
    for (const Transfer& transfer : receives) {
      RETURN_IF_ERROR(receive(stream, transfer, lock));
    }
    return wait_until(lock, [&] { return board_->offers[rank_].empty(); });
  }

  void abort(const absl::Status& cause) override {
    const std::lock_guard lock(board_->mutex);
    abort_while_locked(cause);
  }

 private:
  absl::Status receive(Stream stream, const Transfer& transfer,
                       std::unique_lock<std::mutex>& lock) {
    auto& offers = board_->offers[transfer.peer];
    RETURN_IF_ERROR(wait_until(lock, [&] { return offers.contains(rank_); }));
    const std::span<std::byte> source = offers[rank_];
    if (source.size() != transfer.bytes.size()) {
      abort_while_locked(failure("rank ", transfer.peer, " sent ", source.size(), " bytes to rank ",
                                 rank_, ", which expected ", transfer.bytes.size(), "."));
      return board_->status;
    }
    lock.unlock();
    RETURN_IF_ERROR(device_.copy(stream, source, transfer.bytes.data()));
    RETURN_IF_ERROR(device_.synchronize(stream));
    lock.lock();
    offers.erase(rank_);
    if (offers.empty()) {
      board_->wake_ups[transfer.peer].notify_one();
    }
    return absl::OkStatus();
  }

  template <typename Condition>
  absl::Status wait_until(std::unique_lock<std::mutex>& lock, Condition condition) {
    board_->wake_ups[rank_].wait(lock, [&] { return !board_->status.ok() || condition(); });
    return board_->status;
  }

  void abort_while_locked(const absl::Status& cause) {
    board_->status.Update(cause);
    for (std::condition_variable& wake_up : board_->wake_ups) {
      wake_up.notify_one();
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
