#include "compiler/planner/hardware.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"

#include "common/suggest.h"
#include "runtime/cuda/back_end.h"
#include "runtime/device/named_kernels.h"
#include "runtime/job/values.h"

namespace lockstep::planner {
namespace {

constexpr int64_t kGibibyte = int64_t{1} << 30;

struct DataSheet {
  const char* name;
  int64_t memory_bytes;
  double tflops, float32_tflops, memory_gbps, node_gbps, network_gbps;
  // The best product and all-reduce that have been published, as shares of the figures above.
  double product_share, link_share;
};

constexpr DataSheet kSheets[] = {
    {"A100-40", 40 * kGibibyte, 312, 19.5, 1555, 300, 25, 271. / 312, 235. / 300},
    {"A100-80", 80 * kGibibyte, 312, 19.5, 2039, 300, 25, 271. / 312, 235. / 300},
    {"H100-80", 80 * kGibibyte, 989, 67, 3350, 450, 50, 794. / 989, 370. / 450},
    {"H200", 141'000'000'000, 989, 67, 4800, 450, 50, 794. / 989, 370. / 450}};

// The same for every preset. docs/planner.md says where they come from.
constexpr double kSustainedShare = 0.97;
constexpr double kAttentionShare = 0.6;
constexpr double kMemoryShare = 0.8;
constexpr double kCollectiveShare = 0.45;
constexpr double kNetworkShare = 0.9;
constexpr double kKernelMicroseconds = 20;
constexpr double kNodeMicroseconds = 15;
constexpr double kNetworkMicroseconds = 15;
// What the driver keeps, and its context with the libraries' kernels.
constexpr int64_t kReservedBytes = 2 * kGibibyte;

constexpr std::pair<const char*, int64_t Hardware::*> kCounts[] = {
    {"devices", &Hardware::devices},
    {"devices_per_node", &Hardware::devices_per_node},
    {"ranks_at_once", &Hardware::ranks_at_once}};

constexpr std::pair<const char*, double Hardware::*> kRates[] = {
    {"tflops", &Hardware::tflops},
    {"float32_tflops", &Hardware::float32_tflops},
    {"attention_share", &Hardware::attention_share},
    {"memory_gbps", &Hardware::memory_gbps},
    {"kernel_microseconds", &Hardware::kernel_microseconds},
    {"node_gbps", &Hardware::node_gbps},
    {"node_microseconds", &Hardware::node_microseconds},
    {"network_gbps", &Hardware::network_gbps},
    {"network_microseconds", &Hardware::network_microseconds}};

std::string list_presets() {
  return absl::StrJoin(kSheets, ", ",
                       [](std::string* out, const DataSheet& sheet) { *out += sheet.name; });
}

// Within these bounds no time overflows.
std::optional<double> as_rate(const Json& value, double lowest) {
  const std::optional<double> number = as_number(value);
  return number && *number >= lowest && *number <= 1e9 ? number : std::nullopt;
}

// Returns what the value should have been, or nothing if it was fine.
std::optional<std::string> read_member(const std::string& key, const Json& value,
                                       Hardware& hardware) {
  const auto unless = [](bool is_fine, const char* expected) {
    return is_fine ? std::nullopt : std::optional<std::string>(expected);
  };
  for (const auto& [name, field] : kCounts) {
    if (key == name) {
      hardware.*field = as_integer(value).value_or(0);
      return unless(hardware.*field > 0 && hardware.*field <= Job::kMostRanks,
                    "a whole number from 1 to 65536");
    }
  }
  for (const auto& [name, field] : kRates) {
    if (key == name) {
      const auto rate = as_rate(value, key.ends_with("seconds") ? 0 : 1e-6);
      hardware.*field = rate.value_or(0);
      return unless(rate.has_value(), "a positive number");
    }
  }
  if (key == "memory") {
    hardware.memory_bytes = as_bytes(value).value_or(0);
    return unless(hardware.memory_bytes >= 1 << 20, "a size with its unit, such as \"78GiB\"");
  }
  if (key == "device") {
    hardware.is_gpu = value != "cpu";
    return unless(value == "cpu" || value == "cuda", "cpu or cuda");
  }
  if (key == "kernel_factors") {
    for (const auto& [kernel, factor] : value.items()) {
      hardware.kernel_factors[kernel] = as_rate(factor, 1e-6).value_or(0);
    }
    const std::unique_ptr<KernelSet> kernels = cuda::describe_kernels();
    const auto is_fine = [&](const auto& entry) {
      return entry.second > 0 &&
             (kernels->has_kernel(entry.first) || NamedKernels::has(entry.first));
    };
    return unless(value.is_object() && std::ranges::all_of(hardware.kernel_factors, is_fine),
                  "an object from kernels' names, such as linear, to positive numbers");
  }
  return std::nullopt;
}

absl::StatusOr<Hardware> read_cluster_file(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const JsonDocument document, read_json_document(file));
  const Json& preset = member(document.object, "preset");
  std::optional<Hardware> hardware =
      preset.is_null() ? Hardware() : preset_named(preset.is_string() ? preset : "");
  if (!hardware) {
    return refusal(document.place("preset"), ": preset ", excerpt(preset),
                   " is unknown.\n  Use one of: ", list_presets(), ".");
  }
  std::vector<std::string> known = {"preset"};
  const Json all = hardware->to_json();
  for (const auto& [key, value] : all.items()) {
    known.push_back(key);
  }
  for (const auto& [key, value] : document.object.items()) {
    if (std::ranges::count(known, key) == 0) {
      return refusal(document.place(key), ": unknown key ", excerpt(key), ".\n  Did you mean ",
                     nearest_words(key, known, 1).front(), "?");
    }
    if (const auto expected = read_member(key, value, *hardware)) {
      return refusal(document.place(key), ": ", key, " ", excerpt(value),
                     " cannot be used.\n  Set it to ", *expected, ".");
    }
  }
  for (const auto& [key, value] : all.items()) {
    if (!document.object.contains(key) &&
        (key == "devices" || (value == 0 && !key.ends_with("seconds")))) {
      return refusal(document.name, ": ", key, " is missing.\n  Add it",
                     key == "devices" ? "." : ", or a preset to start from.");
    }
  }
  hardware->name = file.filename();
  return *std::move(hardware);
}

}  // namespace

Json Hardware::to_json() const {
  Json json = {{"device", is_gpu ? "cuda" : "cpu"}, {"memory", memory_bytes}};
  for (const auto& [key, field] : kCounts) {
    json[key] = this->*field;
  }
  for (const auto& [key, field] : kRates) {
    json[key] = this->*field;
  }
  json["kernel_factors"] = kernel_factors;
  return json;
}

std::optional<Hardware> preset_named(const std::string& name) {
  for (const DataSheet& sheet : kSheets) {
    if (absl::EqualsIgnoreCase(name, sheet.name)) {
      const double product_share = sheet.product_share * kSustainedShare;
      return Hardware{.name = sheet.name,
                      .memory_bytes = sheet.memory_bytes - kReservedBytes,
                      .tflops = sheet.tflops * product_share,
                      .float32_tflops = sheet.float32_tflops * product_share,
                      .attention_share = kAttentionShare,
                      .memory_gbps = sheet.memory_gbps * kMemoryShare,
                      .kernel_microseconds = kKernelMicroseconds,
                      .node_gbps = sheet.node_gbps * sheet.link_share * kCollectiveShare,
                      .node_microseconds = kNodeMicroseconds,
                      .network_gbps = sheet.network_gbps * kNetworkShare,
                      .network_microseconds = kNetworkMicroseconds};
    }
  }
  return std::nullopt;
}

absl::StatusOr<Hardware> read_cluster(const DeviceKeys& job) {
  const size_t cross = absl::AsciiStrToLower(job.cluster).find('x');
  std::optional<Hardware> hardware = preset_named(job.cluster.substr(cross + 1));
  if (hardware && cross != std::string::npos &&
      absl::SimpleAtoi(job.cluster.substr(0, cross), &hardware->devices) && hardware->devices > 0 &&
      hardware->devices <= Job::kMostRanks) {
    hardware->name = job.cluster;
    return *std::move(hardware);
  }
  if (const auto file = find_input(job, job.cluster)) {
    return read_cluster_file(*file);
  }
  return refusal(
      job.settings.cite("cluster"), " is neither a file nor a count of known GPUs.\n",
      "  Use local, a JSON file, or a form like 64xA100-80 with one of: ", list_presets(), ".");
}

}  // namespace lockstep::planner
