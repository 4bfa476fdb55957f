// A stand-in for the CUDA runtime. GPU n runs its threads in order n % 3.
#include <cstring>

#include "test/cuda/emulator/machine.h"
#include "test/cuda/emulator/tensor_maps.h"
#include "test/cuda/emulator/threads.h"

using lockstep::emulator::kHost;
using lockstep::emulator::Machine;
using lockstep::emulator::Progress;
using lockstep::emulator::require;

// Of its last record. One that was never recorded has passed.
struct CUevent_st {
  bool has_passed() const { return stream == nullptr || stream->finished >= position; }

  int gpu = 0;
  cudaStream_t stream = nullptr;
  int64_t position = 0;
};

namespace {

constexpr size_t kMemoryBytes = size_t{2} << 30;
// So few that even a small product gives each block many tiles.
constexpr int kMultiprocessors = 2;

// The setting has a digit for each GPU. The last one stands for all that follow.
int generation_of(int gpu) {
  const std::string digits = lockstep::emulator::setting("GENERATIONS");
  return digits.empty() ? 8 : digits[std::min<size_t>(gpu, digits.size() - 1)] - '0';
}

// By GPU and kernel.
int& allowed_shared_bytes(const void* kernel) {
  static std::map<std::pair<int, const void*>, int> allowed;
  return allowed.try_emplace({Machine::current_gpu(), kernel}, 48 << 10).first->second;
}

cudaError_t free_when_idle(void* memory) {
  Machine::Access machine;
  if (memory != nullptr) {
    machine.run_until([&] { return machine->is_idle(Machine::current_gpu()); });
    machine->free(memory);
  }
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers abbreviate.
const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) {
    return "out of memory";
  }
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "emulated error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = Machine::gpu_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int gpu) {
  require(gpu >= 0 && gpu < Machine::gpu_count(), "a GPU exists");
  Machine::current_gpu() = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  *properties = {.name = "emulated"};
  properties->uuid.bytes[0] = static_cast<char>(gpu);
  properties->major = generation_of(gpu);
  properties->multiProcessorCount = kMultiprocessors;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* all_bytes) {
  *all_bytes = kMemoryBytes;
  *free_bytes = kMemoryBytes - Machine::Access()->allocated_on(Machine::current_gpu());
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const Machine::Access machine;
  if (machine->allocated_on(Machine::current_gpu()) + bytes > kMemoryBytes) {
    return cudaErrorMemoryAllocation;
  }
  *memory = machine->allocate(Machine::current_gpu(), bytes);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  *memory = Machine::Access()->allocate(kHost, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) { return free_when_idle(memory); }
cudaError_t cudaFreeHost(void* memory) { return free_when_idle(memory); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  require(flags == cudaStreamNonBlocking, "no stream waits for the default one");
  *stream = Machine::Access()->make_stream(priority < 0);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Machine::Access()->destroy(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Machine::Access machine;
  machine.run_until([stream, end = stream->end()] { return stream->finished >= end; });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st{Machine::current_gpu()};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Machine::Access machine;
  require(event->gpu == stream->gpu, "an event is recorded on the GPU that it was made on");
  *event = {event->gpu, stream, stream->end()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Machine::Access machine;
  return event->has_passed() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Machine::Access().run_until([event] { return event->has_passed(); });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Machine::Access machine;
  machine->require_current(stream);
  require(event->stream != nullptr, "an event is recorded before a stream waits for it");
  stream->work.emplace_back(
      [then = *event] { return then.has_passed() ? Progress::kDone : Progress::kNone; });
  return cudaSuccess;
}

// Pageable memory is refused, as a copy from or to it may wait for the stream.
cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  const Machine::Access machine;
  const bool is_from_host = machine->owner_of(source, bytes) == kHost;
  const bool is_to_host = machine->owner_of(destination, bytes) == kHost;
  require(kind == cudaMemcpyDefault || (is_from_host == (kind == cudaMemcpyHostToDevice) &&
                                        is_to_host == (kind == cudaMemcpyDeviceToHost)),
          "a copy's kind fits its addresses");
  const ptrdiff_t distance = static_cast<char*>(destination) - static_cast<const char*>(source);
  require(static_cast<size_t>(std::abs(distance)) >= bytes, "a copy's two sides do not overlap");
  machine->add(stream, [=] { std::memcpy(destination, source, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  const Machine::Access machine;
  require(machine->owner_of(memory, bytes) == stream->gpu, "a GPU sets only its own memory");
  machine->add(stream, [=] { std::memset(memory, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  const Machine::Access machine;
  const int most = (generation_of(Machine::current_gpu()) == 9 ? 227 : 163) << 10;
  require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= most,
          "a kernel asks for no more shared memory than an A100 or H100 has");
  allowed_shared_bytes(kernel) = value;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  require(std::strcmp(symbol, "cuTensorMapEncodeTiled") == 0, "only tensor maps need the driver");
  const decltype(&cuTensorMapEncodeTiled) encoder = lockstep::emulator::encode_tensor_map;
  *function = reinterpret_cast<void*>(encoder);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  namespace emulator = lockstep::emulator;
  const Machine::Access machine;
  require(grid.x > 0 && grid.y * grid.z * block.y * block.z == 1 && block.x > 0 && block.x <= 1024,
          "a launch has blocks and threads, in one dimension");
  require(shared_bytes <= static_cast<size_t>(allowed_shared_bytes(kernel)),
          "a kernel asks before it takes more than 48 KiB of shared memory");
  machine->counts["Hopper launches"] += shared_bytes > (163 << 10) ? 1 : 0;
  machine->add(stream, [=, body = static_cast<const emulator::Kernel*>(kernel)->bind(*arguments)] {
    emulator::run_grid(grid.x, block.x, shared_bytes, static_cast<emulator::Order>(stream->gpu % 3),
                       body);
  });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
