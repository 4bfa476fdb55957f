#include "runtime/transport/processes.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <set>

#include "absl/strings/str_split.h"

#include "runtime/transport/launch.h"
#include "runtime/transport/mpi_transport.h"

namespace lockstep {
namespace {

constexpr int kHostTag = kChannelCount;

// How long a process with an error waits for the others to come and hear of it.
constexpr std::chrono::seconds kPatience(3);

// What a process brings to a meeting. It travels as its text and two bytes.
struct Report {
  std::string text;  // The payload, or the error's message.
  absl::StatusCode code = absl::StatusCode::kOk;
  bool concludes = false;

  std::string pack() const { return text + static_cast<char>(code) + static_cast<char>(concludes); }

  static Report unpack(const std::string& bytes) {
    return {bytes.substr(0, bytes.size() - 2), static_cast<absl::StatusCode>(bytes.end()[-2]),
            bytes.back() != 0};
  }
};

// The error of a process that concludes comes first, as it is the reason why the job ends.
absl::Status first_error(const std::vector<Report>& reports) {
  for (const bool concludes : {true, false}) {
    for (int index = 0; index < std::ssize(reports); ++index) {
      if (const Report& report = reports[index];
          report.concludes == concludes && report.code != absl::StatusCode::kOk) {
        return Processes::attribute({report.code, report.text}, index);
      }
    }
  }
  const auto ended = std::ranges::find(reports, true, &Report::concludes);
  if (ended != reports.end() && !std::ranges::all_of(reports, &Report::concludes)) {
    return failure("process ", ended - reports.begin(), " has finished while others still need it.",
                   "\n  Give every process the same command.");
  }
  return absl::OkStatus();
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
  const std::vector<std::string> hosts = gather(world.host, absl::OkStatus());
  on_this_host_.clear();
  for (int index = 0; index < count_; ++index) {
    if (hosts[index] == hosts[index_]) {
      on_this_host_.push_back(index);
    }
  }
  return absl::OkStatus();
}

absl::Status Processes::conclude(const absl::Status& own) {
  return own.ok() ? meet("", Meeting::kConclude).status() : meet(own, Meeting::kConclude).status();
}

void Processes::leave() {
  if (std::exchange(has_joined_, false)) {
    gather("", absl::OkStatus());
    MpiLibrary::current().finish();
  }
}

absl::StatusOr<std::vector<std::string>> Processes::share(
    const absl::StatusOr<std::string>& payload) {
  return meet(payload, Meeting::kShare);
}

absl::StatusOr<std::vector<std::string>> Processes::share_patiently(
    const absl::StatusOr<std::string>& payload) {
  return meet(payload, Meeting::kSharePatiently);
}

absl::StatusOr<std::vector<std::string>> Processes::meet(const absl::StatusOr<std::string>& payload,
                                                         Meeting kind) {
  if (count_ == 1) {
    RETURN_IF_ERROR(payload.status());
    return std::vector{*payload};
  }
  RETURN_IF_ERROR(conclusion_);
  const Report own = {payload.ok() ? *payload : std::string(payload.status().message()),
                      payload.status().code(), kind == Meeting::kConclude};
  const absl::Status urgent =
      kind == Meeting::kSharePatiently ? absl::OkStatus() : payload.status();
  std::vector<Report> reports;
  for (const std::string& bytes : gather(own.pack(), urgent)) {
    reports.push_back(Report::unpack(bytes));
  }
  const absl::Status error = first_error(reports);
  if (std::ranges::any_of(reports, &Report::concludes)) {
    conclusion_ = error;
  }
  RETURN_IF_ERROR(error);
  std::vector<std::string> texts(count_);
  std::ranges::transform(reports, texts.begin(), &Report::text);
  return texts;
}

std::vector<std::string> Processes::gather(const std::string& own,
                                           const absl::Status& own_error) const {
  MpiLibrary& mpi = MpiLibrary::current();
  constexpr auto kNever = MpiLibrary::Deadline::max();
  const auto size = static_cast<int>(own.size());
  const std::vector<int> widths(count_, sizeof(size));
  std::vector<int> sizes(count_);
  if (!mpi.gather(&size, sizeof(size), widths, sizes.data(),
                  own_error.ok() ? kNever : std::chrono::steady_clock::now() + kPatience)) {
    abort(own_error);
  }
  std::string joined(std::reduce(sizes.begin(), sizes.end()), 0);
  mpi.gather(own.data(), size, sizes, joined.data(), kNever);
  std::vector<std::string> texts(count_);
  for (int index = 0, start = 0; index < count_; start += sizes[index++]) {
    texts[index] = joined.substr(start, sizes[index]);
  }
  return texts;
}

absl::Status Processes::attribute(const absl::Status& error, int process) {
  return error.ok() || process == 0
             ? error
             : absl::Status(error.code(), absl::StrCat("process ", process, ": ", error.message()));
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
  // Several threads may fail at once, and the first one's cause is enough.
  static std::recursive_mutex first_only;
  const std::lock_guard lock(first_only);
  std::fflush(stdout);
  std::fprintf(stderr, "%s\n", std::string(attribute(cause, current().index_).message()).c_str());
  if (current().has_joined_) {
    MpiLibrary::current().abort(exit_status(cause));
  }
  std::_Exit(exit_status(cause));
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
