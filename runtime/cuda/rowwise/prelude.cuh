// What the generated kernels are made of. NVRTC gets this text after that of scalar_functions.h and
// arguments.h, and before a kernel's own.

#define LOCKSTEP_DEVICE __device__ __forceinline__

// The emulator has its own version of these few.
#ifdef __CUDACC_RTC__
LOCKSTEP_DEVICE uint4 load_vector(const void* source) { return *static_cast<const uint4*>(source); }

LOCKSTEP_DEVICE void store_vector(uint4 vector, void* destination) {
  *static_cast<uint4*>(destination) = vector;
}

LOCKSTEP_DEVICE float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

LOCKSTEP_DEVICE unsigned float16_pair(float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

LOCKSTEP_DEVICE unsigned bfloat16_pair(float low, float high) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#endif

namespace lockstep::cuda::generated {

using namespace rowwise;
using Size = unsigned long long;

inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

struct Pack {
  float at[kPackSize];
};

// Each type of tensor moves one element, or a pack whose address is a multiple of 16.
struct Float32 {
  using Stored = float;

  static LOCKSTEP_DEVICE float widen(float stored) { return stored; }
  static LOCKSTEP_DEVICE float narrow(float value) { return value; }

  static LOCKSTEP_DEVICE Pack load(const float* source) {
    const uint4 low = load_vector(source);
    const uint4 high = load_vector(source + 4);
    return {{float_of(low.x), float_of(low.y), float_of(low.z), float_of(low.w), float_of(high.x),
             float_of(high.y), float_of(high.z), float_of(high.w)}};
  }

  static LOCKSTEP_DEVICE void store(const Pack& pack, float* destination) {
#pragma unroll
    for (int first = 0; first < kPackSize; first += 4) {
      const float* at = pack.at + first;
      store_vector({bits_of(at[0]), bits_of(at[1]), bits_of(at[2]), bits_of(at[3])},
                   destination + first);
    }
  }
};

template <bool kIsBfloat16>
struct SixteenBits {
  using Stored = unsigned short;

  // Of the low half of `bits`.
  static LOCKSTEP_DEVICE float widen(unsigned bits) {
    return kIsBfloat16 ? float_of(bits << 16) : from_float16(static_cast<Stored>(bits));
  }
  static LOCKSTEP_DEVICE unsigned pair(float low, float high) {
    return kIsBfloat16 ? bfloat16_pair(low, high) : float16_pair(low, high);
  }
  static LOCKSTEP_DEVICE Stored narrow(float value) { return static_cast<Stored>(pair(value, 0)); }

  static LOCKSTEP_DEVICE Pack load(const Stored* source) {
    const uint4 pairs = load_vector(source);
    return {{widen(pairs.x), widen(pairs.x >> 16), widen(pairs.y), widen(pairs.y >> 16),
             widen(pairs.z), widen(pairs.z >> 16), widen(pairs.w), widen(pairs.w >> 16)}};
  }

  static LOCKSTEP_DEVICE void store(const Pack& pack, Stored* destination) {
    const float* at = pack.at;
    store_vector({pair(at[0], at[1]), pair(at[2], at[3]), pair(at[4], at[5]), pair(at[6], at[7])},
                 destination);
  }
};

using Bfloat16 = SixteenBits<true>;
using Float16 = SixteenBits<false>;

// One group's elements of a tensor. Outside them it reads zeros, and writes nothing.
template <typename Type, int kWidth>
struct Elements {
  LOCKSTEP_DEVICE Elements(void* tensor, Size groups_before)
      : data(static_cast<typename Type::Stored*>(tensor) + groups_before * kWidth) {}

  template <typename Index>
  static LOCKSTEP_DEVICE bool has(Index index) {
    return index >= 0 && index < kWidth;
  }

  template <typename Index>
  LOCKSTEP_DEVICE float load(Index index) const {
    return has(index) ? Type::widen(data[index]) : 0;
  }

  LOCKSTEP_DEVICE void store(int first, const Pack& pack) const {
#pragma unroll
    for (int slot = 0; slot < kPackSize; ++slot) {
      if (has(first + slot)) {
        data[first + slot] = Type::narrow(pack.at[slot]);
      }
    }
  }

  // These two need the tensor to be aligned, and the width and `first` to be whole packs.
  LOCKSTEP_DEVICE Pack load_aligned(int first) const {
    return has(first) ? Type::load(data + first) : Pack{};
  }
  LOCKSTEP_DEVICE void store_aligned(int first, const Pack& pack) const {
    Type::store(pack, data + first);
  }

  typename Type::Stored* data;
};

// Whether numerator / divisor is the index of one of `width` elements.
LOCKSTEP_DEVICE bool is_index(long long numerator, long long divisor, int width) {
  return numerator >= 0 && numerator % divisor == 0 && numerator / divisor < width;
}

struct Group {
  Size token;
  Size in_token;
  Size in_launch;
};

LOCKSTEP_DEVICE unsigned thread_in_launch() { return blockIdx.x * kThreads + threadIdx.x; }

// The kLanes neighbouring threads that take one group. They take its packs in turn.
template <int kLanes>
struct Team {
  LOCKSTEP_DEVICE explicit Team(const Arguments& arguments) {
    const unsigned thread = thread_in_launch();
    const unsigned count = arguments.tokens * arguments.groups;
    is_live = thread / kLanes < count;
    is_warp_live = thread / kWarpSize * kWarpSize / kLanes < count;
    const unsigned number = is_live ? thread / kLanes : count - 1;
    group = {number / arguments.groups, number % arguments.groups, number};
    first = static_cast<int>(thread % kLanes * kPackSize);
  }

  // Shuffles need the whole warp, so teams past the end repeat the last group and store nothing.
  bool is_live;
  bool is_warp_live;
  Group group;
  int first;
};

// A partial without elements holds none(), which changes no bit of what it is joined with.
struct Sum {
  static LOCKSTEP_DEVICE float none() { return -0.F; }
  static LOCKSTEP_DEVICE float join(float low, float high) { return add_of(low, high); }
};

struct Max {
  static LOCKSTEP_DEVICE float none() { return -infinity(); }
  static LOCKSTEP_DEVICE float join(float low, float high) { return maximum_of(low, high); }
};

// The partials of kSum and kMax in expression.h. Partial 8 × lane + slot starts in that lane, so
// the tree joins lanes first and slots last. kLanes is a power of two, up to 32.
template <typename Rule, int kLanes>
class Partials {
 public:
  LOCKSTEP_DEVICE Partials() {
#pragma unroll
    for (int slot = 0; slot < kPackSize; ++slot) {
      values_[slot] = Rule::none();
    }
  }

  LOCKSTEP_DEVICE void add(int slot, float value) {
    values_[slot] = Rule::join(values_[slot], value);
  }

  // All lanes of the team get the same bits.
  LOCKSTEP_DEVICE float total() {
    constexpr int kSlotsLeft = kLanes < kPackSize ? kPackSize / kLanes : 1;
    join_lanes<kPackSize, kLanes / 2>();
#pragma unroll
    for (int distance = kLanes / 2; distance > kLanes / 2 / kPackSize; distance /= 2) {
#pragma unroll
      for (int slot = 0; slot < kSlotsLeft; ++slot) {
        values_[slot] = join_across(distance, values_[slot], values_[slot]);
      }
    }
    join_slots<kSlotsLeft / 2>();
    return values_[0];
  }

 private:
  static LOCKSTEP_DEVICE bool is_high(int distance) { return (threadIdx.x & distance) != 0; }

  static LOCKSTEP_DEVICE float join_across(int distance, float own, float sent) {
    const float other = __shfl_xor_sync(kAllLanes, sent, distance);
    return is_high(distance) ? Rule::join(other, own) : Rule::join(own, other);
  }

  // Of two lanes that join, each goes on with half of the slots, which takes 12 shuffles in all
  // rather than 40. Slots 4, 2 and 1 apart then lie in the lanes of the first three distances.
  template <int kSlots, int kDistance>
  LOCKSTEP_DEVICE void join_lanes() {
    constexpr int kNext = (kSlots + 1) / 2;
    if constexpr (kDistance > 0) {
#pragma unroll
      for (int slot = 0; slot < kNext; ++slot) {
        const float low = values_[slot];
        const float high = values_[slot + kSlots / 2];
        const bool takes_high = is_high(kDistance);
        values_[slot] = join_across(kDistance, takes_high ? high : low, takes_high ? low : high);
      }
      join_lanes<kNext, kDistance / 2>();
    }
  }

  template <int kDistance>
  LOCKSTEP_DEVICE void join_slots() {
    if constexpr (kDistance > 0) {
#pragma unroll
      for (int slot = 0; slot < kDistance; ++slot) {
        add(slot, values_[slot + kDistance]);
      }
      join_slots<kDistance / 2>();
    }
  }

  float values_[kPackSize];
};

// One thread's sum of contributions to one pack of one group, over a slab of tokens. Total is
// `long long` for fixed point, or `float`.
template <typename Total, int kWidth>
class Slab {
 public:
  LOCKSTEP_DEVICE explicit Slab(const Arguments& arguments)
      : arguments_(arguments), limits_(*arguments.limits) {
    constexpr unsigned kPacks = (kWidth + kPackSize - 1) / kPackSize;
    number_ = thread_in_launch() / kPacks;
    first = static_cast<int>(thread_in_launch() % kPacks * kPackSize);
    begin = number_ / arguments.groups * kSlabTokens;
    end = begin + kSlabTokens < arguments.tokens ? begin + kSlabTokens : arguments.tokens;
  }

  LOCKSTEP_DEVICE Group group_of(Size token) const {
    const unsigned in_token = number_ % arguments_.groups;
    return {token, in_token, token * arguments_.groups + in_token};
  }

  LOCKSTEP_DEVICE void add(int slot, float contribution) {
    const bool is_in_range = abs_of(contribution) < limits_.limit;
    const bool is_finite = abs_of(contribution) < infinity();
    is_not_finite_ |= !is_finite;
    is_out_of_range_ |= is_finite && !is_in_range;
    if constexpr (sizeof(Total) == sizeof(float)) {
      totals_[slot] += contribution;
    } else {
      totals_[slot] += __double2ll_rn((is_in_range ? contribution : 0) * limits_.scale);
    }
  }

  LOCKSTEP_DEVICE void store() const {
    Total* totals = static_cast<Total*>(arguments_.slabs) + Size{number_} * kWidth + first;
#pragma unroll
    for (int slot = 0; slot < kPackSize; ++slot) {
      if (kWidth % kPackSize == 0 || first + slot < kWidth) {
        totals[slot] = totals_[slot];
      }
    }
    // Each kind of fault has a half of the word, as in report_fault() of kernels/packs.cuh.
    if (is_not_finite_) {
      arguments_.fault[0] = 1;
    }
    if (is_out_of_range_) {
      arguments_.fault[1] = 1;
    }
  }

  int first;
  unsigned begin;
  unsigned end;

 private:
  const Arguments& arguments_;
  const Limits limits_;
  unsigned number_;  // Counts the groups of all slabs.
  Total totals_[kPackSize] = {};
  bool is_not_finite_ = false;
  bool is_out_of_range_ = false;
};

}  // namespace lockstep::cuda::generated

using namespace lockstep::cuda::generated;
