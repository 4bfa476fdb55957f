#include "runtime/transport/processes.h"

#include <array>
#include <cstdio>
#include <numeric>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "runtime/transport/mpi_library.h"
#include "runtime/transport/mpi_transport.h"

namespace lockstep {
namespace {

constexpr int kHostTag = kChannelCount;

struct Launch {
  int count = 1;
  MpiLibrary::Family family = MpiLibrary::Family::kOpenMpi;
};

Launch find_launch() {
  using enum MpiLibrary::Family;
  for (const auto& [variable, family] : {std::pair("OMPI_COMM_WORLD_SIZE", kOpenMpi),
                                         {"PMI_SIZE", kMpich},
                                         {"SLURM_STEP_NUM_TASKS", kOpenMpi}}) {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
    if (int count = 0; text != nullptr && absl::SimpleAtoi(text, &count)) {
      return {count, family};
    }
  }
  return {};
}

std::vector<std::string> gather_texts(const std::string& own, int count) {
  MpiLibrary& mpi = MpiLibrary::current();
  const auto size = static_cast<int>(own.size());
  std::vector<int> sizes(count);
  mpi.gather(&size, sizeof(size), std::vector<int>(count, sizeof(size)), sizes.data());
  std::string joined(std::reduce(sizes.begin(), sizes.end()), 0);
  mpi.gather(own.data(), size, sizes, joined.data());
  std::vector<std::string> texts(count);
  for (int index = 0, start = 0; index < count; start += sizes[index++]) {
    texts[index] = joined.substr(start, sizes[index]);
  }
  return texts;
}

void receive(int process, void* data, int bytes) {
  const std::array<MpiLibrary::Message, 1> message = {{{process, data, bytes}}};
  MpiLibrary::current().exchange(kHostTag, {}, message, MpiLibrary::Delivery::kAny);
}

}  // namespace

Processes& Processes::current() {
  static Processes processes;
  return processes;
}

absl::Status Processes::join() {
  const Launch launch = find_launch();
  if (launch.count <= 1) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(MpiLibrary::load(launch.family));
  const MpiLibrary::World world = MpiLibrary::current().start();
  has_joined_ = true;
  count_ = world.count;
  index_ = world.index;
  if (count_ != launch.count || !world.allows_threads) {
    return refusal("the launcher started ", launch.count, " processes, but MPI connects ", count_,
                   world.allows_threads ? "" : ", without threads", ".\n  Use the mpirun of ",
                   MpiLibrary::current().file(),
                   " or srun --mpi=pmix, or set LOCKSTEP_MPI_LIBRARY to the launcher's libmpi.so.");
  }
  const std::vector<std::string> hosts = gather_texts(world.host, count_);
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
    MpiLibrary::current().finish();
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
  MpiLibrary::current().abort();
}

void Processes::send_to_first(const std::string& message) {
  const auto size = static_cast<int>(message.size());
  const std::array<MpiLibrary::Message, 2> parts = {
      {{0, &size, sizeof(size)}, {0, message.data(), size}}};
  MpiLibrary::current().exchange(kHostTag, parts, {}, MpiLibrary::Delivery::kTaken);
}

std::string Processes::receive_from(int process) {
  int size = 0;
  receive(process, &size, sizeof(size));
  std::string message(size, 0);
  receive(process, message.data(), size);
  return message;
}

std::unique_ptr<Transport> Processes::make_transport(Device& device) const {
  return make_mpi_transport(index_, device);
}

}  // namespace lockstep
