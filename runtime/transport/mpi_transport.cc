#include "runtime/transport/mpi_transport.h"

#include "runtime/transport/mpi_calls.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

// MPI counts in ints.
constexpr size_t kLongestMessage = size_t{1} << 30;

template <typename Visit>
void for_each_message(std::span<const Transfer> transfers, Visit visit) {
  for (const Transfer& transfer : transfers) {
    for (size_t first = 0; first < transfer.bytes.size(); first += kLongestMessage) {
      const size_t bytes = std::min(kLongestMessage, transfer.bytes.size() - first);
      visit(transfer.peer, transfer.bytes.data() + first, static_cast<int>(bytes));
    }
  }
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(int rank, Device& device) : rank_(rank), device_(device) {}

  int rank() const override { return rank_; }
  const char* name() const override { return "mpi"; }

  absl::Status exchange(const Route& route, std::span<const Transfer> sends,
                        std::span<const Transfer> receives) override {
    const Stream stream = route.stream;
    RETURN_IF_ERROR(device_.synchronize(stream));
    const int tag = channel_of(stream);
    const std::vector<MPI_Status> statuses = post_and_wait([&](MpiRequests& requests) {
      for_each_message(receives, [&](int peer, std::byte* data, int bytes) {
        MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests.emplace_back());
      });
      for_each_message(sends, [&](int peer, const std::byte* data, int bytes) {
        MPI_Isend(data, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests.emplace_back());
      });
    });
    return check_sizes(receives, statuses);
  }

  void abort(const absl::Status& cause) override { Processes::abort(cause); }

 private:
  // MPI itself refuses only a message that is too long.
  absl::Status check_sizes(std::span<const Transfer> receives,
                           const std::vector<MPI_Status>& statuses) const {
    absl::Status result;
    const MPI_Status* status = statuses.data();
    post_and_wait([&](MpiRequests& /*requests*/) {
      for_each_message(receives, [&](int peer, std::byte* /*data*/, int bytes) {
        int sent = 0;
        MPI_Get_count(status++, MPI_BYTE, &sent);
        if (sent != bytes) {
          result.Update(failure("rank ", peer, " sent ", sent, " bytes to rank ", rank_,
                                ", which expected ", bytes, "."));
        }
      });
    });
    return result;
  }

  const int rank_;
  Device& device_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(int rank, Device& device) {
  return std::make_unique<MpiTransport>(rank, device);
}

}  // namespace lockstep
