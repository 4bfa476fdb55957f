#include "runtime/transport/processes.h"

#include <cstdio>
#include <numeric>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "runtime/transport/mpi_calls.h"
#include "runtime/transport/mpi_transport.h"

namespace lockstep {
namespace {

constexpr int kHostTag = kChannelCount;

int launched_count() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
    if (int count = 0; text != nullptr && absl::SimpleAtoi(text, &count)) {
      return count;
    }
  }
  return 1;
}

std::vector<std::string> gather_texts(const std::string& own, int count) {
  const auto size = static_cast<int>(own.size());
  std::vector<int> sizes(count);
  post_and_wait([&](MpiRequests& requests) {
    MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, MPI_COMM_WORLD,
                   &requests.emplace_back());
  });
  std::vector<int> starts(count);
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  std::string joined(starts.back() + sizes.back(), 0);
  post_and_wait([&](MpiRequests& requests) {
    MPI_Iallgatherv(own.data(), size, MPI_BYTE, joined.data(), sizes.data(), starts.data(),
                    MPI_BYTE, MPI_COMM_WORLD, &requests.emplace_back());
  });
  std::vector<std::string> texts(count);
  for (int index = 0; index < count; ++index) {
    texts[index] = joined.substr(starts[index], sizes[index]);
  }
  return texts;
}

std::string host_name() {
  std::string name(MPI_MAX_PROCESSOR_NAME, 0);
  int length = 0;
  MPI_Get_processor_name(name.data(), &length);
  return name.substr(0, length);
}

}  // namespace

Processes& Processes::current() {
  static Processes processes;
  return processes;
}

absl::Status Processes::join() {
  const int launched = launched_count();
  if (launched <= 1) {
    return absl::OkStatus();
  }
  int thread_support = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_support);
  has_joined_ = true;
  MPI_Comm_size(MPI_COMM_WORLD, &count_);
  MPI_Comm_rank(MPI_COMM_WORLD, &index_);
  if (count_ != launched || thread_support < MPI_THREAD_SERIALIZED) {
    return refusal("the launcher started ", launched, " processes, but MPI connects ", count_,
                   thread_support < MPI_THREAD_SERIALIZED ? ", without threads" : "",
                   ".\n  Use the mpirun of the MPI that Lockstep was built with, or srun "
                   "--mpi=pmix.");
  }
  const std::vector<std::string> hosts = gather_texts(host_name(), count_);
  on_this_host_.clear();
  for (int index = 0; index < count_; ++index) {
    if (hosts[index] == hosts[index_]) {
      on_this_host_.push_back(index);
    }
  }
  return absl::OkStatus();
}

absl::Status Processes::conclude(const absl::Status& own) {
  return agreed_.ok() ? agree(own) : agreed_;
}

void Processes::leave() {
  if (std::exchange(has_joined_, false)) {
    gather_texts("", count_);
    MPI_Finalize();
  }
}

absl::StatusOr<std::vector<std::string>> Processes::share(
    const absl::StatusOr<std::string>& payload) {
  if (count_ == 1) {
    RETURN_IF_ERROR(payload.status());
    return std::vector{*payload};
  }
  // The status code comes last.
  std::string own = payload.ok() ? *payload : std::string(payload.status().message());
  own.push_back(static_cast<char>(payload.status().code()));
  std::vector<std::string> texts = gather_texts(own, count_);
  for (int index = 0; index < count_; ++index) {
    const auto code = static_cast<absl::StatusCode>(texts[index].back());
    texts[index].pop_back();
    if (code != absl::StatusCode::kOk) {
      agreed_ = {code, (index > 0 ? absl::StrCat("process ", index, ": ") : "") + texts[index]};
      return agreed_;
    }
  }
  return texts;
}

absl::Status Processes::agree(const absl::Status& own) {
  return own.ok() ? share("").status() : share(own).status();
}

absl::Status Processes::check_same(const std::map<std::string, std::string>& entries) {
  std::string own;
  for (const auto& [name, value] : entries) {
    absl::StrAppend(&own, name, "\t", value, "\n");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> texts, share(own));
  for (int index = 1; index < count_; ++index) {
    if (texts[index] != texts[0]) {
      const auto lines_of = [](const std::string& text) -> std::set<std::string> {
        return absl::StrSplit(text, '\n');
      };
      std::vector<std::string> odd;
      std::ranges::set_symmetric_difference(lines_of(texts[0]), lines_of(texts[index]),
                                            std::back_inserter(odd));
      return refusal("process ", index, " differs from process 0 in ",
                     odd.front().substr(0, odd.front().find('\t')),
                     ".\n  Give every host the same files and keys.");
    }
  }
  return absl::OkStatus();
}

void Processes::abort(const absl::Status& cause) {
  std::fprintf(stderr, "%s\n", std::string(cause.message()).c_str());
  post_and_wait([](MpiRequests& /*requests*/) { MPI_Abort(MPI_COMM_WORLD, 1); });
}

void Processes::send_to_first(const std::string& message) {
  const auto size = static_cast<int>(message.size());
  post_and_wait([&](MpiRequests& requests) {
    MPI_Isend(&size, 1, MPI_INT, 0, kHostTag, MPI_COMM_WORLD, &requests.emplace_back());
    MPI_Issend(message.data(), size, MPI_BYTE, 0, kHostTag, MPI_COMM_WORLD,
               &requests.emplace_back());
  });
}

std::string Processes::receive_from(int process) {
  int size = 0;
  post_and_wait([&](MpiRequests& requests) {
    MPI_Irecv(&size, 1, MPI_INT, process, kHostTag, MPI_COMM_WORLD, &requests.emplace_back());
  });
  std::string message(size, 0);
  post_and_wait([&](MpiRequests& requests) {
    MPI_Irecv(message.data(), size, MPI_BYTE, process, kHostTag, MPI_COMM_WORLD,
              &requests.emplace_back());
  });
  return message;
}

std::unique_ptr<Transport> Processes::make_transport(Device& device) const {
  return make_mpi_transport(index_, device);
}

}  // namespace lockstep
