// Checks and times the heavy CUDA kernels, without the rest of Lockstep.
#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "test/cuda/bundle/benchmark/bits.h"
#include "test/cuda/bundle/benchmark/line.h"

namespace lockstep::benchmark {
namespace {

constexpr char kUsage[] = R"(Usage: cuda_benchmark COMMAND [KEY=VALUE ...]

Prints a line of JSON for each result.

Commands:
  device    Describes the GPU.
  ceilings  Times a launch, a copy and cuBLASLt's largest product.
  bits      Compares mma.sync, wgmma and cuBLASLt, and writes raw vectors to `file`.
  cases     Lists the cases.
  variants  Lists the tile variants.
  time      Holds each Hopper kernel against its reference, and times both and cuBLASLt.
            Holds each rowwise kernel against a second run, and times it.
  check     The same without the timing, for compute-sanitizer.
  launch    Launches each case once, on the path that a job would take, for ncu.

Keys:
  models=1b,7b       Or small.
  cases=TEXT         Only those with this in their name, such as 7b/linear/ or attention.
  kernel=NAME        Only those of this kernel.
  variant=NAME       Other tiles for the Hopper kernels, which alone are then timed.
  multiprocessors=N  Sizes the grids for fewer, so that a block takes many tiles.
  file=FILE)";

constexpr double kTera = 1e12;

using Keys = std::map<std::string, std::string>;

Keys read_keys(std::span<char* const> words) {
  Keys keys = {{"models", "1b,7b"},      {"cases", ""},
               {"kernel", ""},           {"variant", ""},
               {"multiprocessors", "0"}, {"file", "bits.safetensors"}};
  for (const char* word : words) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(word, absl::MaxSplits('=', 1));
    if (!keys.contains(pair.first)) {
      stop(absl::StrCat("There is no key named ", pair.first, ".\n\n", kUsage));
    }
    keys[pair.first] = pair.second;
  }
  const std::vector<cuda::TileVariant> variants = cuda::tile_variants();
  if (!keys["variant"].empty() &&
      std::ranges::count(variants, keys["variant"], &cuda::TileVariant::name) == 0) {
    stop(absl::StrCat("There is no variant named ", keys["variant"],
                      ".\n  `cuda_benchmark variants` lists them."));
  }
  return keys;
}

std::vector<Model> models_of(const Keys& keys) {
  std::vector<Model> models;
  for (const absl::string_view name : absl::StrSplit(keys.at("models"), ',')) {
    models.push_back(model_named(std::string(name)));
  }
  return models;
}

std::vector<Case> chosen_cases(const Keys& keys) {
  std::vector<Case> chosen;
  for (const Model& model : models_of(keys)) {
    std::ranges::copy_if(cases_of(model), std::back_inserter(chosen), [&](const Case& one) {
      return absl::StrContains(one.name, keys.at("cases")) &&
             (keys.at("kernel").empty() || keys.at("kernel") == one.kernel);
    });
  }
  if (chosen.empty()) {
    stop("No case has that name and kernel.\n  `cuda_benchmark cases` lists them.");
  }
  return chosen;
}

void describe(const Gpu& gpu) {
  size_t free_bytes = 0;
  size_t all_bytes = 0;
  int driver = 0;
  int count = 0;
  check(cudaGetDeviceCount(&count));
  check(cudaMemGetInfo(&free_bytes, &all_bytes));
  check(cudaDriverGetVersion(&driver));
  const cudaDeviceProp& properties = gpu.properties();
  Line(properties.name)
      .number("count", count)
      .text("capability", absl::StrCat(properties.major, ".", properties.minor))
      .number("multiprocessors", properties.multiProcessorCount)
      .number("cache_bytes", properties.l2CacheSize)
      .number("memory_bytes", all_bytes)
      .number("driver", driver)
      .number("has_hopper_kernels", gpu.has_hopper_kernels() ? "true" : "false")
      .print();
}

void measure_ceilings(Gpu& gpu, bool is_small) {
  const auto square_product = [&](Path path, int64_t side) {
    constexpr ElementType kType = ElementType::kBfloat16;
    const KernelCall call = {
        "linear",
        {random_tensor(gpu, kType, {1, side, side}), random_tensor(gpu, kType, {side, side})},
        {gpu.allocate(kType, {1, side, side})},
        {{"grains", 1}}};
    if (!gpu.launch(path, call)) {
      stop("cuBLASLt does not take a square product.");
    }
    return gpu.seconds_of([&] { gpu.launch(path, call); });
  };
  Line("launch").number("microseconds", 1e6 * square_product(Path::kReference, 16)).print();
  const int64_t side = is_small ? 128 : 8192;
  const TensorView source = random_tensor(gpu, ElementType::kFloat32, {4, side, side});
  const TensorView destination = gpu.allocate(source.type, source.shape);
  const double seconds = gpu.seconds_of([&] { gpu.copy(source, destination); });
  Line("copy").number("GB/s", 2e-9 * static_cast<double>(source.bytes()) / seconds).print();
  const double flops = 2 * std::pow(side, 3);
  Line("product").number("TFLOP/s", flops / square_product(Path::kCublas, side) / kTera).print();
}

// What is wrong with the results of two calls that must agree, or nothing.
std::string fault_of(Gpu& gpu, const KernelCall& reference, const KernelCall& other) {
  for (size_t index = 0; index < reference.outputs.size(); ++index) {
    const TensorView& output = reference.outputs[index];
    const Difference difference = gpu.compare(output, other.outputs[index]);
    if (difference.unwritten > 0) {
      return absl::StrCat("the reference leaves ", difference.unwritten, " elements of output ",
                          index, " unwritten");
    }
    if (difference.count > 0) {
      return absl::StrCat(difference.count, " of ", output.elements(), " elements of output ",
                          index, " differ: ", difference.first);
    }
  }
  const TensorView& last = reference.outputs.back();
  if (last.type == ElementType::kInt64 && gpu.download(last) != std::vector<std::byte>(8)) {
    return "a contribution is out of range";
  }
  return "";
}

// As if it read or wrote each tensor once.
double gigabytes_a_second(Gpu& gpu, const KernelCall& call) {
  int64_t bytes = 0;
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const TensorView& tensor : *tensors) {
      bytes += tensor.bytes();
    }
  }
  return 1e-9 * static_cast<double>(bytes) /
         gpu.seconds_of([&] { gpu.launch(Path::kReference, call); });
}

// Without Hopper kernels, the reference is held against a second run of itself.
bool check_case(Gpu& gpu, const Case& one, bool is_timed, bool is_variant) {
  const Path best = gpu.has_hopper_kernels() ? Path::kHopper : Path::kReference;
  const KernelCall call = one.make(gpu);
  const KernelCall reference = with_fresh_outputs(gpu, call);
  const KernelCall other = with_fresh_outputs(gpu, call);
  gpu.launch(Path::kReference, reference);
  gpu.launch(best, other);
  const std::string fault = fault_of(gpu, reference, other);
  Line line(one.name);
  line.text("fault", fault);
  const auto add_rate = [&](const char* key, Path path, const KernelCall& timed) {
    line.number(key, one.flops / gpu.seconds_of([&] { gpu.launch(path, timed); }) / kTera);
  };
  const bool has_products = one.flops > 0;
  if (is_timed && !has_products) {
    line.number("GB/s", gigabytes_a_second(gpu, other));
  }
  if (is_timed && has_products && best == Path::kHopper) {
    add_rate("hopper", Path::kHopper, other);
  }
  if (is_timed && has_products && !is_variant) {
    add_rate("reference", Path::kReference, reference);
    const KernelCall fast = with_fresh_outputs(gpu, as_fast(call));
    if (gpu.launch(Path::kCublas, fast)) {
      add_rate("cublas", Path::kCublas, fast);
    }
  }
  line.print();
  gpu.free_tensors();
  return fault.empty();
}

bool run_on_gpu(const std::string& command, const Keys& keys) {
  int multiprocessors = 0;
  if (!absl::SimpleAtoi(keys.at("multiprocessors"), &multiprocessors)) {
    stop("multiprocessors must be a whole number.");
  }
  Gpu gpu(keys.at("variant"), multiprocessors);
  const bool is_small = keys.at("models") == "small";
  bool is_right = true;
  if (command == "device") {
    describe(gpu);
  } else if (command == "ceilings") {
    measure_ceilings(gpu, is_small);
  } else if (command == "bits") {
    record_vectors(gpu, is_small ? 16 : 256, keys.at("file"));
    for (const Model& model : models_of(keys)) {
      compare_products(gpu, model);
    }
  } else if (command == "launch") {
    for (const Case& one : chosen_cases(keys)) {
      gpu.launch(gpu.has_hopper_kernels() ? Path::kHopper : Path::kReference,
                 with_fresh_outputs(gpu, one.make(gpu)));
      gpu.free_tensors();
    }
  } else if (command == "time" || command == "check") {
    for (const Case& one : chosen_cases(keys)) {
      is_right &= check_case(gpu, one, command == "time", !keys.at("variant").empty());
    }
  } else {
    stop(kUsage);
  }
  gpu.free_tensors();
  return is_right;
}

int run(std::span<char* const> words) {
  if (words.size() < 2 || words[1][0] == '-') {
    stop(kUsage);
  }
  const std::string command = words[1];
  const Keys keys = read_keys(words.subspan(2));
  const auto list = [](const auto& entries) {
    for (const auto& entry : entries) {
      Line(entry.name).text("kernel", entry.kernel).print();
    }
    return 0;
  };
  if (command == "cases") {
    return list(chosen_cases(keys));
  }
  if (command == "variants") {
    return list(cuda::tile_variants());
  }
  return run_on_gpu(command, keys) ? 0 : 1;
}

}  // namespace
}  // namespace lockstep::benchmark

// NOLINTNEXTLINE(bugprone-exception-escape): nothing is left to clean up.
int main(int count, char** values) {
  return lockstep::benchmark::run({values, static_cast<size_t>(count)});
}
