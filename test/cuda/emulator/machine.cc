#include "test/cuda/emulator/machine.h"

#include <algorithm>
#include <cstring>
#include <fstream>

namespace lockstep::emulator {
namespace {

Machine& the_machine() {
  static Machine machine;
  return machine;
}

}  // namespace

Machine::Access::Access() : machine_(the_machine()), lock_(machine_.mutex_) {}

Machine::Access::~Access() { machine_.changed_.notify_all(); }

void Machine::Access::run_until(const std::function<bool()>& holds) {
  ++machine_.counts["waits"];
  bool has_run = false;
  while (!holds()) {
    if (machine_.run_one()) {
      has_run = true;
      continue;
    }
    if (std::exchange(has_run, false)) {
      machine_.changed_.notify_all();
    }
    machine_.changed_.wait(lock_);
  }
}

Machine::~Machine() {
  if (const std::string file = setting("REPORT"); !file.empty()) {
    std::ofstream out(file);
    out << R"({"gpus": )" << gpu_count();
    for (const auto& [name, count] : counts) {
      out << ", \"" << name << "\": " << count;
    }
    out << "}\n";
  }
}

int& Machine::current_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

int Machine::gpu_count() {
  static const int count = setting("GPUS").empty() ? 8 : std::stoi(setting("GPUS"));
  return count;
}

void* Machine::allocate(int gpu, size_t bytes) {
  require_no_communication(current_gpu());
  ++counts["allocations"];
  auto* memory = new (std::align_val_t{256}) std::byte[bytes];
  std::memset(memory, 0xff, bytes);
  allocations_[memory] = {gpu, bytes};
  return memory;
}

void Machine::free(void* memory) {
  require(allocations_.erase(static_cast<std::byte*>(memory)) == 1, "only allocations are freed");
  operator delete[](memory, std::align_val_t{256});
}

size_t Machine::allocated_on(int gpu) const {
  size_t bytes = 0;
  for (const auto& [start, allocation] : allocations_) {
    bytes += allocation.gpu == gpu ? allocation.bytes : 0;
  }
  return bytes;
}

int Machine::owner_of(const void* memory, size_t bytes) const {
  const auto* start = static_cast<const std::byte*>(memory);
  const auto found = allocations_.lower_bound(start);
  require(found != allocations_.end() && start + bytes <= found->first + found->second.bytes,
          "memory lies within one allocation of a GPU's or of pinned memory");
  return found->second.gpu;
}

void Machine::require_no_communication(int gpu) {
  require(unfinished_communication[gpu] == 0, "nothing allocates while NCCL may be waiting");
}

cudaStream_t Machine::make_stream(bool is_urgent) {
  cudaStream_t stream = &all_streams_.emplace_back(CUstream_st{current_gpu(), is_urgent, {}});
  const bool goes_first = is_urgent == (favoured_ == "communication");
  streams_.insert(goes_first ? streams_.begin() : streams_.end(), stream);
  return stream;
}

void Machine::destroy(cudaStream_t stream) {
  require(stream->work.empty() && std::erase(streams_, stream) == 1,
          "a stream is destroyed once, when its work is done");
}

bool Machine::is_idle(int gpu) const {
  return std::ranges::all_of(
      streams_, [&](cudaStream_t stream) { return stream->gpu != gpu || stream->work.empty(); });
}

void Machine::require_current(cudaStream_t stream) const {
  require(std::ranges::count(streams_, stream) == 1 && stream->gpu == current_gpu(),
          "work goes to a stream of the current GPU");
}

void Machine::add(cudaStream_t stream, std::function<void()> work) {
  require_current(stream);
  stream->work.emplace_back([work = std::move(work)] {
    work();
    return Progress::kDone;
  });
}

bool Machine::run_one() {
  if (favoured_ == "random" && generator_() % 16 == 0) {
    std::ranges::shuffle(streams_, generator_);
  }
  return std::ranges::any_of(streams_, [](cudaStream_t stream) {
    const Progress progress = stream->work.empty() ? Progress::kNone : stream->work.front()();
    if (progress == Progress::kDone) {
      stream->work.pop_front();
      ++stream->finished;
    }
    return progress != Progress::kNone;
  });
}

}  // namespace lockstep::emulator
