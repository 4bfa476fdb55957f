// The emulated GPUs' memory and streams, which the stand-ins for CUDA, cuBLASLt and NCCL share.
//
// Nothing runs until the host waits for something. Then the streams run in the most lopsided order
// that their events allow, so that a missing dependency shows. docs/testing.md lists the settings.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <utility>

#include <cuda_runtime_api.h>

#include "test/cuda/emulator/rules.h"

namespace lockstep::emulator {

enum class Progress { kNone, kSome, kDone };

}  // namespace lockstep::emulator

struct CUstream_st {
  int gpu = 0;
  bool is_urgent = false;
  // The first is called until it is done.
  std::deque<std::function<lockstep::emulator::Progress()>> work;
  int64_t finished = 0;

  int64_t end() const { return finished + std::ssize(work); }
};

namespace lockstep::emulator {

inline constexpr int kHost = -1;  // In place of a GPU, for pinned memory.

// NOLINTNEXTLINE(bugprone-random-generator-seed): its random orders must repeat.
class Machine {
 public:
  // Every stand-in holds it for the length of its call.
  class Access {
   public:
    Access();
    ~Access();
    Machine* operator->() const { return &machine_; }

    // Runs the streams until `holds`. If none can run, it waits for other threads' calls.
    void run_until(const std::function<bool()>& holds);

   private:
    Machine& machine_;
    std::unique_lock<std::mutex> lock_;
  };

  ~Machine();

  static int& current_gpu();
  static int gpu_count();

  // Filled with NaNs.
  void* allocate(int gpu, size_t bytes);
  void free(void* memory);
  size_t allocated_on(int gpu) const;
  // Requires that all of it lies in one allocation.
  int owner_of(const void* memory, size_t bytes) const;
  // What allocates or frees waits for the whole GPU, which may never end beside NCCL's kernels.
  void require_no_communication(int gpu);

  cudaStream_t make_stream(bool is_urgent);
  void destroy(cudaStream_t stream);
  bool is_idle(int gpu) const;
  void require_current(cudaStream_t stream) const;
  void add(cudaStream_t stream, std::function<void()> work);

  std::map<int, int> unfinished_communication;  // By GPU.
  // Written at exit to the file that the setting REPORT names.
  std::map<std::string, int64_t> counts;

 private:
  struct Allocation {
    int gpu;
    size_t bytes;
  };

  bool run_one();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<const std::byte*, Allocation, std::greater<>> allocations_;
  std::deque<CUstream_st> all_streams_;
  std::vector<cudaStream_t> streams_;  // Those that exist, in the order in which they get to run.
  const std::string favoured_ = setting("STREAMS");
  std::mt19937 generator_;  // NOLINT(bugprone-random-generator-seed): runs should repeat.
};

}  // namespace lockstep::emulator
