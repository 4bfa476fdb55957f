#include "runtime/plan/plan_file.h"

#include <bit>
#include <cstring>
#include <fstream>

#include <xxhash.h>

#include "absl/strings/str_replace.h"

#include "runtime/io/file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kOpening[] = "#!/bin/sh\n# A Lockstep plan.\n";

// The script before it holds no zero byte.
constexpr std::string_view kMagic("\0LOCKSTEP PLAN\0\0", 16);

struct Header {
  uint64_t version;
  uint64_t bytes;
  uint64_t checksum;
};
static_assert(std::endian::native == std::endian::little);

std::string launch_script(const fs::path& runner) {
  return absl::StrCat(kOpening, "runner='", absl::StrReplaceAll(runner.string(), {{"'", "'\\''"}}),
                      "'\n[ -x \"$runner\" ] || runner=lockstep-run\n",
                      "exec \"$runner\" \"$0\" \"$@\"\n");
}

}  // namespace

absl::Status write_plan(const plan::Plan& plan, const fs::path& file, const fs::path& runner) {
  const std::string payload = plan.SerializeAsString();
  const Header header = {kPlanFormatVersion, payload.size(),
                         XXH3_64bits(payload.data(), payload.size())};
  std::string contents = launch_script(runner);
  contents.append(kMagic).append(reinterpret_cast<const char*>(&header), sizeof(header));
  RETURN_IF_ERROR(write_file(file, contents + payload));
  std::error_code error;
  fs::permissions(file, fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add, error);
  return error ? failure(file.string(), ": could not make it executable: ", error.message())
               : absl::OkStatus();
}

bool may_write_plan(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) {
    return !fs::exists(file, ignored);
  }
  std::string start(std::strlen(kOpening), 0);
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kOpening || fs::is_empty(file, ignored);
}

absl::StatusOr<plan::Plan> read_plan(const fs::path& file) {
  constexpr char kFix[] = "\n  Copy it again, or make it anew with `lockstep compile`.";
  ASSIGN_OR_RETURN(const std::string contents, read_file(file));
  const size_t start = contents.find(kMagic);
  if (start == std::string::npos || contents.size() - start < kMagic.size() + sizeof(Header)) {
    return refusal(file.string(),
                   ": this is not a whole plan. A job file goes to `lockstep train`.", kFix);
  }
  Header header{};
  std::memcpy(&header, contents.data() + start + kMagic.size(), sizeof(header));
  if (header.version < 1 || header.version > kPlanFormatVersion) {
    return refusal(file.string(), ": the plan has format version ", header.version,
                   ", and this Lockstep reads versions 1 to ", kPlanFormatVersion,
                   ".\n  Run it with the Lockstep that compiled it, or compile the job again.");
  }
  const std::string_view payload =
      std::string_view(contents).substr(start + kMagic.size() + sizeof(header));
  if (payload.size() != header.bytes) {
    return refusal(file.string(), ": the plan is cut short or damaged: it has ", payload.size(),
                   " of its ", header.bytes, " bytes.", kFix);
  }
  plan::Plan plan;
  if (XXH3_64bits(payload.data(), payload.size()) != header.checksum ||
      !plan.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
    return refusal(file.string(), ": the plan is damaged: its checksum does not match.", kFix);
  }
  return plan;
}

}  // namespace lockstep
