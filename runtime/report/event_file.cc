#include "runtime/report/event_file.h"

#include <bit>
#include <fstream>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"

#include "runtime/report/events.pb.h"

namespace lockstep {
namespace {

template <typename Word>
std::string bytes_of(Word word) {
  return {reinterpret_cast<const char*>(&word), sizeof(word)};
}

// The bytes, and then their CRC-32C, rotated and offset as TFRecord files have it.
std::string with_checksum(const std::string& bytes) {
  uint32_t remainder = ~0U;
  for (const char byte : bytes) {
    remainder ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      remainder = (remainder >> 1) ^ ((remainder & 1) * 0x82F63B78);
    }
  }
  return bytes + bytes_of<uint32_t>(std::rotr(~remainder, 15) + 0xA282EAD8);
}

absl::Status append(const std::filesystem::path& path, events::Event event) {
  event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  const std::string bytes = event.SerializeAsString();
  if (std::ofstream(path, std::ios::app | std::ios::binary)
      << with_checksum(bytes_of<uint64_t>(bytes.size())) + with_checksum(bytes) << std::flush) {
    return absl::OkStatus();
  }
  return failure(path.string(),
                 ": cannot be written.\n  Free some space, or choose another logging_dir.");
}

// As Hugging Face's trainer names them.
std::string tag_of(absl::string_view key) {
  if (absl::ConsumePrefix(&key, "test_")) {
    return absl::StrCat("test/", key);
  }
  const char* group = absl::ConsumePrefix(&key, "eval_") ? "eval/" : "train/";
  return absl::StrCat(group, key);
}

}  // namespace

absl::StatusOr<EventFile> EventFile::create(const std::filesystem::path& folder,
                                            int64_t first_step) {
  std::error_code reported_below;
  std::filesystem::create_directories(folder, reported_below);
  EventFile file;
  // TensorBoard reads files in the order of their names.
  const int64_t now = absl::GetCurrentTimeNanos();
  constexpr int64_t kSecond = 1'000'000'000;
  file.path_ = folder / absl::StrCat("events.out.tfevents.", now / kSecond, ".",
                                     absl::Dec(now % kSecond, absl::kZeroPad9));
  events::Event version;
  version.set_file_version("brain.Event:2");
  RETURN_IF_ERROR(append(file.path_, version));
  events::Event restart;
  restart.set_step(first_step);
  restart.mutable_restart()->set_status(1);
  RETURN_IF_ERROR(append(file.path_, restart));
  return file;
}

absl::Status EventFile::add(const Json& line) const {
  events::Event event;
  event.set_step(line.at("step").get<int64_t>());
  for (const auto& [key, value] : line.items()) {
    if (key != "step" && value.is_number()) {
      events::Scalar& scalar = *event.mutable_summary()->add_scalars();
      scalar.set_tag(tag_of(key));
      scalar.set_value(value.get<float>());
    }
  }
  return append(path_, event);
}

}  // namespace lockstep
