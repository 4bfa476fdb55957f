// The processes that mpirun or srun started together. Without a launcher there is just this one.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "runtime/transport/transport.h"

namespace lockstep {

// Every process makes the same calls in the same order, from one thread. One that fails between
// calls goes straight to conclude(), and the others get its error from their next share().
//
// They may never get there, if they wait for it in a collective or are busy. So a process that
// brings an error to a call waits only a few seconds for the others, and then uses abort().
class Processes {
 public:
  static Processes& current();

  // Joins the others, if a launcher started this process.
  absl::Status join();
  // Returns the error that all end with, which the first process reports. Once any process has
  // come here, all later calls of every process return that error at once.
  absl::Status conclude(const absl::Status& own);
  // Waits for all, so that the launcher ends none before its output is written.
  void leave();

  int count() const { return count_; }
  int index() const { return index_; }
  // The indices of those that share this one's cores and memory.
  const std::vector<int>& on_this_host() const { return on_this_host_; }

  // Everyone's payload by index, or the first error that any of them gave.
  absl::StatusOr<std::vector<std::string>> share(const absl::StatusOr<std::string>& payload);
  // The same at a place that the others are sure to reach soon, and where an error leaves work to
  // save. It waits for them however long they take.
  absl::StatusOr<std::vector<std::string>> share_patiently(
      const absl::StatusOr<std::string>& payload);
  absl::Status agree(const absl::Status& own);
  // The error, with the name of the process that has it, unless that is the first.
  static absl::Status attribute(const absl::Status& error, int process);
  // Runs it on process 0, and gives all the result.
  absl::Status on_first(absl::FunctionRef<absl::Status()> work) {
    return agree(index_ == 0 ? work() : absl::OkStatus());
  }
  // Hosts read their own copies of the files, and would otherwise train on a mixture or hang.
  // Refuses the first entry, by its name, in which a process differs from process 0.
  absl::Status check_same(const std::map<std::string, std::string>& entries);
  // Prints the cause, and ends every process. Any thread may call it, with or without a launcher.
  [[noreturn]] static void abort(const absl::Status& cause);

  // For more data than all should hold. The sender waits until it is taken.
  static void send_to_first(const std::string& message);
  static std::string receive_from(int process);

  // For a rank that is this whole process. Its abort() ends every process.
  std::unique_ptr<Transport> make_transport(Device& device) const;

 private:
  enum class Meeting { kShare, kSharePatiently, kConclude };

  absl::StatusOr<std::vector<std::string>> meet(const absl::StatusOr<std::string>& payload,
                                                Meeting kind);
  std::vector<std::string> gather(const std::string& own, const absl::Status& own_error) const;

  bool has_joined_ = false;
  absl::Status conclusion_;
  int count_ = 1;
  int index_ = 0;
  std::vector<int> on_this_host_ = {0};
};

}  // namespace lockstep
