// MPI, loaded when a launcher has started this process. So one build runs without MPI, and under
// the launcher of Open MPI or of MPICH.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "common/status.h"

namespace lockstep {

// Any thread may call it. All calls are on MPI_COMM_WORLD, and return when they are done.
class MpiLibrary {
 public:
  enum class Family { kOpenMpi, kMpich };

  using Deadline = std::chrono::steady_clock::time_point;

  struct World {
    int count = 0;
    int index = 0;
    bool allows_threads = false;
    std::string host;
  };

  struct Message {
    int peer = 0;
    const void* data = nullptr;
    int bytes = 0;
  };

  // Whether a send may end once MPI has a copy, or only when its peer takes it.
  enum class Delivery { kAny, kTaken };

  // Takes the file that LOCKSTEP_MPI_LIBRARY names. Else it looks beside the mpiexec on the PATH
  // and then where the system's loader does, first for the family that the launcher is likely of.
  static absl::Status load(Family likely);
  // After load().
  static MpiLibrary& current();

  virtual ~MpiLibrary() = default;

  virtual const std::string& file() const = 0;
  virtual World start() = 0;
  virtual void finish() = 0;
  // Ends every process. The launcher exits with `status`.
  virtual void abort(int status) = 0;

  // Returns how many bytes came for each receive.
  virtual std::vector<int> exchange(int tag, std::span<const Message> sends,
                                    std::span<const Message> receives, Delivery delivery) = 0;
  // Puts everyone's bytes into `all`, one after the other. `sizes` is by process.
  // Returns false if the others have not come by `deadline`. Only abort() may follow then, and the
  // buffers must stay until it has.
  virtual bool gather(const void* own, int bytes, std::span<const int> sizes, void* all,
                      Deadline deadline) = 0;
};

}  // namespace lockstep
