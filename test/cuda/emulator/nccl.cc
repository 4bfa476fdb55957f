// A stand-in for NCCL within one process. A group of calls is one kernel, which holds its stream
// and its communicator until the peers' kernels have met it. It reaches the stream only once its
// communicator has been polled. With the setting FAULT=hang, GPU 1 stops at its twentieth kernel,
// and with FAULT=error its peers are told so.
#include <algorithm>
#include <cstring>
#include <memory>
#include <set>
#include <thread>

#include <nccl.h>

#include "common/element_type.h"
#include "test/cuda/emulator/machine.h"

using lockstep::ElementType;
using lockstep::emulator::Machine;
using lockstep::emulator::Progress;
using lockstep::emulator::require;

namespace {

struct Message {
  int peer;
  std::byte* data;
  size_t bytes;
};

struct Sum {
  const std::byte* part;
  std::byte* result;
  size_t count;
  ElementType type;
};

// What is still to be done.
struct Group {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Sum> sums;
  bool has_started = false;
  bool hangs = false;
};

}  // namespace

struct ncclComm {
  Group* running_on(int peer) const {
    const auto& groups = members->at(peer)->groups;
    return !groups.empty() && groups.front()->has_started ? groups.front().get() : nullptr;
  }
  bool is_complete() const { return std::ranges::count(*members, nullptr) == 0; }

  int gpu = 0;
  int rank = 0;
  std::vector<ncclComm*>* members = nullptr;
  std::deque<std::shared_ptr<Group>> groups;
  std::shared_ptr<Group> launching;
  int polls = 0;
  std::set<std::pair<int, bool>> connections;
  ncclResult_t error = ncclSuccess;
  bool is_aborted = false;
};

namespace {

struct World {
  std::deque<ncclComm> communicators;
  std::deque<std::vector<ncclComm*>> cliques;  // By id.
  std::map<int, std::thread::id> callers;      // By GPU, while a group is open.
  int kernels_on_gpu_one = 0;
} world;  // NOLINT(bugprone-throwing-static-initialization): a test may end if it does.

thread_local int open_groups = 0;
thread_local Group collected;

bool take_messages(Group& own) {
  const ncclComm& communicator = *own.communicator;
  return std::erase_if(own.receives, [&](const Message& receive) {
           Group* other = communicator.running_on(receive.peer);
           if (other == nullptr) {
             return false;
           }
           const auto send = std::ranges::find(other->sends, communicator.rank, &Message::peer);
           if (send == other->sends.end()) {
             return false;
           }
           require(send->bytes == receive.bytes, "a send and its receive have one size");
           std::memcpy(receive.data, send->data, receive.bytes);
           other->sends.erase(send);
           return true;
         }) > 0;
}

// From the last rank to the first, rounding every time, which is nobody's tree.
std::vector<std::byte> total_of(const std::vector<Group*>& all, size_t index) {
  const Sum& last = all.back()->sums[index];
  const size_t size = element_bytes(last.type);
  std::vector<std::byte> total(last.part, last.part + last.count * size);
  for (auto other = all.rbegin() + 1; other != all.rend(); ++other) {
    const Sum& sum = (*other)->sums[index];
    require(sum.count == last.count && sum.type == last.type, "all ranks reduce the same");
    for (size_t at = 0; at < total.size(); at += size) {
      if (sum.type == ElementType::kInt64) {
        *reinterpret_cast<uint64_t*>(&total[at]) +=
            *reinterpret_cast<const uint64_t*>(sum.part + at);
        continue;
      }
      float terms[2];
      widen(sum.type, &total[at], 1, terms);
      widen(sum.type, sum.part + at, 1, terms + 1);
      terms[0] += terms[1];
      narrow(terms, 1, sum.type, &total[at]);
    }
  }
  return total;
}

bool add_up(const Group& own) {
  std::vector<Group*> all;
  for (size_t peer = 0; !own.sums.empty() && peer < own.communicator->members->size(); ++peer) {
    all.push_back(own.communicator->running_on(static_cast<int>(peer)));
    if (all.back() == nullptr || all.back()->sums.size() != own.sums.size()) {
      return false;
    }
  }
  for (size_t index = 0; index < own.sums.size(); ++index) {
    const std::vector<std::byte> total = total_of(all, index);
    for (Group* group : all) {
      std::ranges::copy(total, group->sums[index].result);
    }
  }
  for (Group* group : all) {
    group->sums.clear();
  }
  return !all.empty();
}

Progress advance(Group& own) {
  ncclComm& communicator = *own.communicator;
  if (communicator.is_aborted) {
    return Progress::kDone;
  }
  if (own.hangs && lockstep::emulator::setting("FAULT") == "error") {
    for (ncclComm* member : *communicator.members) {
      member->error = member == &communicator ? ncclSuccess : ncclRemoteError;
    }
  }
  if (own.hangs || communicator.groups.front().get() != &own) {
    return Progress::kNone;
  }
  const bool is_new = !std::exchange(own.has_started, true);
  const bool has_moved = take_messages(own) || add_up(own);
  if (own.sends.empty() && own.receives.empty() && own.sums.empty()) {
    communicator.groups.pop_front();
    return Progress::kDone;
  }
  return is_new || has_moved ? Progress::kSome : Progress::kNone;
}

void launch(const Machine::Access& machine, const std::shared_ptr<Group>& group) {
  const int gpu = group->communicator->gpu;
  group->hangs =
      gpu == 1 && ++world.kernels_on_gpu_one == 20 && !lockstep::emulator::setting("FAULT").empty();
  group->communicator->groups.push_back(group);
  int& unfinished = ++machine->unfinished_communication[gpu];
  group->stream->work.emplace_back([group, &unfinished] {
    const Progress progress = advance(*group);
    unfinished -= progress == Progress::kDone ? 1 : 0;
    return progress;
  });
}

// A call outside a group is a kernel of its own, and on its stream when it returns.
ncclResult_t add_call(ncclComm_t communicator, cudaStream_t stream, const void* data, size_t bytes,
                      const std::function<void(const Machine::Access&)>& add) {
  const Machine::Access machine;
  require(communicator->is_complete() && !communicator->launching && !communicator->is_aborted,
          "a communicator is ready when it is used");
  require(machine->owner_of(data, bytes) == communicator->gpu && stream->gpu == communicator->gpu,
          "buffers and streams are on the communicator's GPU");
  require(collected.communicator == nullptr ||
              (collected.communicator == communicator && collected.stream == stream),
          "a group has one communicator and one stream");
  const auto caller =
      world.callers.try_emplace(communicator->gpu, std::this_thread::get_id()).first;
  require(caller->second == std::this_thread::get_id(), "one thread at a time calls NCCL on a GPU");
  collected.communicator = communicator;
  collected.stream = stream;
  add(machine);
  if (open_groups == 0) {
    world.callers.erase(caller);
    launch(machine, std::make_shared<Group>(std::exchange(collected, {})));
  }
  return ncclSuccess;
}

ncclResult_t add_message(bool is_send, const Message& message, ncclDataType_t type,
                         ncclComm_t communicator, cudaStream_t stream) {
  require(
      type == ncclUint8 && message.peer >= 0 && message.peer < std::ssize(*communicator->members),
      "bytes go to a rank of the communicator");
  return add_call(communicator, stream, message.data, message.bytes, [&](const auto& machine) {
    if (communicator->connections.emplace(message.peer, is_send).second) {
      machine->require_no_communication(communicator->gpu);
      ++machine->counts["connections"];
    }
    (is_send ? collected.sends : collected.receives).push_back(message);
  });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers abbreviate.
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "remote process exited"; }
const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "emulated"; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Machine::Access machine;
  const size_t index = world.cliques.size();
  world.cliques.emplace_back();
  *id = {};
  std::memcpy(id->internal + sizeof(*id) - sizeof(index), &index, sizeof(index));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int count, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Machine::Access machine;
  machine->require_no_communication(Machine::current_gpu());
  require(config->magic == 0xcafebeef && config->blocking == 0, "communicators do not block");
  size_t index = 0;
  std::memcpy(&index, id.internal + sizeof(id) - sizeof(index), sizeof(index));
  std::vector<ncclComm*>& members = world.cliques.at(index);
  members.resize(members.empty() ? count : members.size());
  require(std::ssize(members) == count && members.at(rank) == nullptr, "ranks agree on a clique");
  for (const ncclComm* member : members) {
    require(member == nullptr || member->gpu != Machine::current_gpu(), "no ranks share a GPU");
  }
  *communicator = members[rank] =
      &world.communicators.emplace_back(ncclComm{Machine::current_gpu(), rank, &members});
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const Machine::Access machine;
  require(!communicator->is_aborted, "an aborted communicator is left alone");
  if (communicator->launching && ++communicator->polls % 2 == 0) {
    launch(machine, std::exchange(communicator->launching, nullptr));
  }
  const bool is_busy = communicator->launching || !communicator->is_complete();
  *state = is_busy && communicator->error == ncclSuccess ? ncclInProgress : communicator->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  const Machine::Access machine;
  require(!std::exchange(communicator->is_aborted, true), "a communicator is aborted once");
  communicator->groups.clear();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(open_groups > 0, "a group starts before it ends");
  ncclComm* const communicator = collected.communicator;
  if (--open_groups > 0 || communicator == nullptr) {
    return ncclSuccess;
  }
  const Machine::Access machine;
  world.callers.erase(communicator->gpu);
  communicator->launching = std::make_shared<Group>(std::exchange(collected, {}));
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* data, size_t bytes, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_message(true, {peer, static_cast<std::byte*>(const_cast<void*>(data)), bytes}, type,
                     communicator, stream);
}

ncclResult_t ncclRecv(void* data, size_t bytes, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add_message(false, {peer, static_cast<std::byte*>(data), bytes}, type, communicator,
                     stream);
}

ncclResult_t ncclAllReduce(const void* part, void* result, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  const std::map<ncclDataType_t, ElementType> types = {{ncclInt64, ElementType::kInt64},
                                                       {ncclFloat32, ElementType::kFloat32},
                                                       {ncclBfloat16, ElementType::kBfloat16},
                                                       {ncclFloat16, ElementType::kFloat16}};
  const Sum sum = {static_cast<const std::byte*>(part), static_cast<std::byte*>(result), count,
                   types.at(type)};
  const int64_t bytes = count * element_bytes(sum.type);
  require(operation == ncclSum && (part == result || std::abs(sum.result - sum.part) >= bytes),
          "a sum is in place, or apart from its terms");
  return add_call(communicator, stream, result, bytes, [&](const auto& machine) {
    ++machine->counts[type == ncclInt64 ? "integer sums" : "float sums"];
    collected.sums.push_back(sum);
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
