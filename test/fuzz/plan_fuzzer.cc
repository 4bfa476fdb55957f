// The input is a plan's payload, as if its checksum matched. It goes the way of `lockstep inspect`.
#include <array>
#include <limits>
#include <random>

#include <google/protobuf/io/coded_stream.h>

#include "runtime/plan/inspection.h"
#include "runtime/plan/plan_program.h"
#include "test/fuzz/fuzzing.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most_size);

namespace lockstep::testing {
namespace {

constexpr uint32_t kNumber = 0;
constexpr uint32_t kDouble = 1;
constexpr uint32_t kBytes = 2;

// A field of a protocol buffer, as it lies on the wire.
struct Field {
  uint32_t tag = 0;
  uint64_t number = 0;
  std::string bytes;

  uint32_t type() const { return tag & 7; }
};

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) {
    bytes += static_cast<char>(value | 0x80);
  }
  return bytes + static_cast<char>(value);
}

// Empty if `message` is not one.
std::vector<Field> split_fields(const std::string& message) {
  const int size = static_cast<int>(message.size());
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(message.data()),
                                                size);
  std::vector<Field> fields;
  while (stream.CurrentPosition() < size) {
    Field& field = fields.emplace_back(Field{.tag = stream.ReadTag()});
    bool is_whole = field.tag >= 8 && field.type() <= kBytes &&
                    (field.type() == kDouble || stream.ReadVarint64(&field.number));
    if (is_whole && field.type() != kNumber) {
      const uint64_t length = field.type() == kDouble ? 8 : field.number;
      is_whole =
          length <= message.size() && stream.ReadString(&field.bytes, static_cast<int>(length));
    }
    if (!is_whole) {
      return {};
    }
  }
  return fields;
}

std::string join_fields(const std::vector<Field>& fields) {
  std::string message;
  for (const Field& field : fields) {
    message += varint(field.tag);
    if (field.type() != kDouble) {
      message += varint(field.type() == kNumber ? field.number : field.bytes.size());
    }
    message += field.bytes;
  }
  return message;
}

uint64_t mutate_number(uint64_t number, std::mt19937_64& random) {
  const uint64_t power = uint64_t{1} << (random() % 64);
  const std::array<uint64_t, 8> choices = {
      number + 1, number - 1, 2 * number, random() % 8,
      power,      power - 1,  -power,     std::numeric_limits<int64_t>::max()};
  return choices[random() % choices.size()];
}

// Changes one field at any depth, and keeps the lengths around it right. Nearly every mutation of
// plain bytes would end in the parser.
std::string mutate_message(std::string message, std::mt19937_64& random) {
  std::vector<Field> fields = split_fields(message);
  if (fields.empty()) {
    // It may be a packed list of numbers, such as a shape.
    if (!message.empty() && random() % 2 == 0) {
      return message.replace(random() % message.size(), 1, varint(mutate_number(1, random)));
    }
    const size_t size = message.size();
    message.resize(size + 8);
    message.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(message.data()), size, size + 8));
    return message;
  }
  // The larger of two, because most of a plan lies in a few of its fields.
  Field& one = fields[random() % fields.size()];
  Field& other = fields[random() % fields.size()];
  Field& field = one.bytes.size() > other.bytes.size() ? one : other;
  const uint64_t choice = random() % 32;
  if (choice == 0) {
    fields.erase(fields.begin() + (&field - fields.data()));
  } else if (choice == 1) {
    fields.push_back(Field(field));
  } else if (choice == 2) {
    std::swap(one, other);
  } else if (choice < 5) {  // A field that is zero is not on the wire.
    fields.push_back({static_cast<uint32_t>(1 + random() % 11) << 3, mutate_number(0, random)});
  } else if (field.type() == kNumber) {
    field.number = mutate_number(field.number, random);
  } else {
    field.bytes = mutate_message(field.bytes, random);
    field.bytes.resize(field.type() == kDouble ? 8 : field.bytes.size());
  }
  return join_fields(fields);
}

absl::Status inspect_plan(const plan::Plan& plan) {
  ASSIGN_OR_RETURN(const Job job, job_of_plan(plan, {}));
  RETURN_IF_ERROR(verify_for_job(plan, job));
  return inspect(plan, job).status();
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most_size,
                                          unsigned seed) {
  std::mt19937_64 random(seed);
  const std::string mutated = mutate_message(as_text(data, size), random);
  if (mutated.size() > most_size) {
    return LLVMFuzzerMutate(data, size, most_size);
  }
  std::ranges::copy(mutated, data);
  return mutated.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Protobuf would report each text that is not UTF-8.
  const google::protobuf::LogSilencer silencer;
  if (plan::Plan plan; plan.ParseFromArray(data, static_cast<int>(size))) {
    is_accepted(inspect_plan(plan));
  }
  return 0;
}

}  // namespace lockstep::testing
