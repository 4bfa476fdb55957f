#include "test/cuda/emulator/copies.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "test/cuda/emulator/rules.h"
#include "test/cuda/emulator/threads.h"

namespace lockstep::emulator {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kNobody = -1;
constexpr int kOnItsWay = -2;

struct Copy {
  void* destination;
  int size;
  const void* source;
  int bytes;
  int group;
};

struct ThreadCopies {
  std::vector<Copy> copies;
  int groups = 0;
  std::vector<std::function<void()>> stores;
  int publications = 0;
};

// Who last wrote 16 bytes of shared memory, and how often that thread had published by then.
struct Writer {
  int thread = kNobody;
  int publications = 0;
};

struct {
  std::vector<ThreadCopies> threads;
  std::vector<Writer> writers;
  std::vector<std::function<void()>> loads;
} block;

ThreadCopies& own() { return block.threads[current.thread.x]; }

Writer* writer_of(const void* place) {
  return &block.writers[(static_cast<const std::byte*>(place) - shared_memory()) / kVectorBytes];
}

void land(const Copy& copy, int thread) {
  std::memset(copy.destination, 0, copy.size);
  std::memcpy(copy.destination, copy.source, copy.bytes);
  *writer_of(copy.destination) = {thread, block.threads[thread].publications};
}

// As it lies in shared memory.
struct Barrier {
  static Barrier& at(uint64_t* place) {
    require_shared(place, sizeof(uint64_t));
    auto& barrier = *reinterpret_cast<Barrier*>(place);
    require(barrier.expected > 0, "a barrier is started before it is used");
    return barrier;
  }

  void count(int arrivals, int more_bytes) {
    pending -= arrivals;
    bytes += more_bytes;
    require(pending >= 0, "a barrier gets no more arrivals than it expects");
    if (pending == 0 && bytes == 0) {
      pending = expected;
      parity ^= 1;
    }
  }

  int16_t expected;
  int16_t pending;
  int32_t bytes : 30;
  uint32_t parity : 1;  // Of the phase under way.
};
static_assert(sizeof(Barrier) == sizeof(uint64_t));

void require_box(const std::byte* place, int bytes) {
  require_shared(place, kVectorBytes);
  require_shared(place + bytes - kVectorBytes, kVectorBytes);
}

}  // namespace

void start_copy(void* destination, int size, const void* source, int bytes) {
  require_shared(destination, size);
  require(reinterpret_cast<uintptr_t>(source) % size == 0 && bytes >= 0 && bytes <= size,
          "a copy's source is aligned, and no longer than its destination");
  std::fill_n(static_cast<std::byte*>(destination), size, kPoison);
  *writer_of(destination) = {kOnItsWay};
  own().copies.push_back({destination, size, source, bytes, own().groups});
}

void commit_copies() { ++own().groups; }

void wait_for_copies(int pending) {
  std::erase_if(own().copies, [&](const Copy& copy) {
    const bool is_due = copy.group < own().groups - pending;
    if (is_due) {
      land(copy, static_cast<int>(current.thread.x));
    }
    return is_due;
  });
}

void start_barrier(uint64_t* barrier, int arrivals) {
  require_shared(barrier, sizeof(uint64_t));
  const auto count = static_cast<int16_t>(arrivals);
  *reinterpret_cast<Barrier*>(barrier) = {count, count, 0, 0};
  note_written(barrier);
}

void arrive(uint64_t* barrier, int announced_bytes) {
  Barrier::at(barrier).count(1, announced_bytes);
}

void arrive_after_copies(uint64_t* barrier) {
  block.loads.emplace_back([barrier, copies = std::exchange(own().copies, {}),
                            thread = static_cast<int>(current.thread.x)] {
    std::ranges::for_each(copies, [&](const Copy& copy) { land(copy, thread); });
    arrive(barrier, 0);
  });
}

void wait_for_phase(uint64_t* barrier, int parity) {
  wait_until([&state = Barrier::at(barrier), parity] { return state.parity != parity; });
}

void load_box(const CUtensorMap& map, Coordinates first, std::byte* destination,
              uint64_t* barrier) {
  const TensorMap tensor = TensorMap::of(map);
  const int bytes = tensor.box_bytes();
  require_box(destination, bytes);
  require_readable(reinterpret_cast<std::byte*>(barrier) - shared_memory());
  std::fill_n(destination, bytes, kPoison);
  std::fill_n(writer_of(destination), bytes / kVectorBytes, Writer{kOnItsWay});
  block.loads.emplace_back([=] {
    tensor.read(first, destination);
    std::fill_n(writer_of(destination), bytes / kVectorBytes, Writer{});
    Barrier::at(barrier).count(0, -bytes);
  });
}

void store_box(const CUtensorMap& map, Coordinates first, const std::byte* source, bool adds) {
  const TensorMap tensor = TensorMap::of(map);
  require_box(source, tensor.box_bytes());
  for (int offset = 0; offset < tensor.box_bytes(); offset += kVectorBytes) {
    require_readable(source + offset - shared_memory());
  }
  own().stores.emplace_back([=, then = std::vector(source, source + tensor.box_bytes())] {
    require(std::memcmp(then.data(), source, then.size()) == 0,
            "the source of a store is whole when it starts, and stays so until the wait for it");
    tensor.write(first, source, adds);
  });
}

void wait_for_box_reads(int pending) {
  for (auto& stores = own().stores; std::ssize(stores) > pending; stores.erase(stores.begin())) {
    stores.front()();
  }
}

void note_written(const void* place) {
  *writer_of(place) = {static_cast<int>(current.thread.x), own().publications};
}

void publish_to_engines() { ++own().publications; }

void require_readable(uint32_t offset) {
  require(offset / kVectorBytes < block.writers.size(),
          "an operand lies in the block's shared memory");
  const Writer writer = block.writers[offset / kVectorBytes];
  require(writer.thread != kOnItsWay, "an operand has arrived before its use starts");
  require(
      writer.thread == kNobody || writer.publications < block.threads[writer.thread].publications,
      "a thread publishes what it wrote before an engine reads it");
}

void start_copies_of_block(unsigned threads, size_t shared_bytes) {
  block.threads.resize(threads);
  block.writers.assign((shared_bytes + kVectorBytes - 1) / kVectorBytes, {});
}

bool land_a_load(bool takes_newest) {
  if (block.loads.empty()) {
    return false;
  }
  const auto chosen = takes_newest ? block.loads.end() - 1 : block.loads.begin();
  (*chosen)();
  block.loads.erase(chosen);
  return true;
}

void require_copies_done() {
  const auto is_done = [](const ThreadCopies& each) {
    return each.copies.empty() && each.stores.empty();
  };
  require(block.loads.empty() && std::ranges::all_of(block.threads, is_done),
          "a block waits for its copies before it ends");
}

}  // namespace lockstep::emulator
