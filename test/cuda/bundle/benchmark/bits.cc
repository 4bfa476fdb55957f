#include "test/cuda/bundle/benchmark/bits.h"

#include <cmath>
#include <fstream>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "test/cuda/bundle/benchmark/line.h"

namespace lockstep::benchmark {
namespace {

constexpr ElementType kTypes[] = {ElementType::kBfloat16, ElementType::kFloat16};
constexpr int64_t kSide = 128;

using Results = std::vector<std::pair<std::string, TensorView>>;

// As safetensors spells it.
const char* name_of(ElementType type) {
  if (type == ElementType::kFloat32) {
    return "F32";
  }
  return type == ElementType::kBfloat16 ? "BF16" : "F16";
}

// One chain for each result, which is left in float32.
Results multiply_on_each_path(Gpu& gpu, const std::string& name, const TensorView& left,
                              const TensorView& right) {
  const KernelCall call = {"linear",
                           {left, right},
                           {{nullptr, ElementType::kFloat32, {1, left.shape[1], right.shape[0]}}},
                           {{"grains", 1}}};
  Line line(name);
  Results results;
  for (const auto& [path, label] :
       {std::pair(Path::kReference, "mma"), {Path::kHopper, "wgmma"}, {Path::kCublas, "cublas"}}) {
    const KernelCall own = with_fresh_outputs(gpu, call);
    if ((path != Path::kHopper || gpu.has_hopper_kernels()) && gpu.launch(path, own)) {
      results.emplace_back(label, own.outputs[0]);
      const Difference difference = gpu.compare(results.front().second, own.outputs[0]);
      line.number(label, path == Path::kReference ? difference.unwritten : difference.count);
    }
  }
  line.number("elements", call.outputs[0].elements()).print();
  return results;
}

struct Pattern {
  const char* name;
  int exponents;  // How many powers of two the values are spread over.
  // Every second term undoes the one before it, but for a few.
  bool cancels = false;
  // The left operand is subnormal, or in bfloat16 its products are.
  bool is_tiny = false;
};

constexpr Pattern kPatterns[] = {
    {"even", 1}, {"spread", 14}, {"cancelling", 14, true}, {"tiny", 6, false, true}};

TensorView operand_of(Gpu& gpu, ElementType type, const Pattern& pattern, const Shape& shape,
                      std::mt19937& generator) {
  const bool is_left = shape.size() == 3;
  const int tiny = type == ElementType::kBfloat16 ? -124 : -14;
  std::uniform_real_distribution<float> fraction(-1, 1);
  std::vector<float> values(element_count(shape));
  for (size_t index = 0; index < values.size(); ++index) {
    const int exponent = static_cast<int>(generator() % pattern.exponents);
    values[index] =
        std::ldexp(fraction(generator), (pattern.is_tiny && is_left ? tiny : 0) - exponent);
    if (pattern.cancels && index % 2 == 1 && index % 8 != 7) {
      values[index] = is_left ? -values[index - 1] : values[index - 1];
    }
  }
  return upload_floats(gpu, type, shape, values);
}

class TensorFile {
 public:
  // As a matrix of kSide rows.
  void add(const std::string& name, ElementType type, const std::vector<std::byte>& bytes) {
    entries_.push_back(
        absl::StrFormat(R"("%s": {"dtype": "%s", "shape": [%d, %d], "data_offsets": [%d, %d]})",
                        name, name_of(type), kSide, bytes.size() / kSide / element_bytes(type),
                        data_.size(), data_.size() + bytes.size()));
    data_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  void write(const std::string& path) const {
    std::string header = absl::StrCat("{", absl::StrJoin(entries_, ", "), "}");
    const int64_t size = round_up(std::ssize(header), sizeof(size));
    header.resize(size, ' ');
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&size), sizeof(size)) << header << data_ << std::flush;
    if (!file) {
      stop(absl::StrCat(path, " cannot be written."));
    }
  }

 private:
  std::vector<std::string> entries_;
  std::string data_;
};

}  // namespace

void compare_products(Gpu& gpu, const Model& model) {
  // The last two are what one of 8 tensor ranks computes, on a row that is not full.
  using Sizes = std::array<int64_t, 3>;
  const int64_t some_tokens = model.tokens / 3;
  for (const ElementType type : kTypes) {
    for (const auto [tokens, inputs, outputs] :
         {Sizes{model.tokens, model.width, model.intermediate},
          Sizes{model.tokens, model.intermediate, model.width},
          Sizes{some_tokens, model.width, model.intermediate / 8},
          Sizes{some_tokens, model.intermediate / 8, model.width}}) {
      const TensorView left = random_tensor(gpu, type, {1, tokens, inputs});
      multiply_on_each_path(
          gpu, absl::StrCat(model.name, "/", name_of(type), "/", tokens, "x", inputs, "x", outputs),
          left, random_tensor(gpu, type, {outputs, inputs}));
      gpu.free_tensors();
    }
  }
}

void record_vectors(Gpu& gpu, int64_t most_depth, const std::string& file) {
  std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): runs are compared.
  TensorFile tensors;
  for (const ElementType type : kTypes) {
    for (const Pattern& pattern : kPatterns) {
      for (int64_t depth = 16; depth <= most_depth; depth *= 4) {
        const std::string name = absl::StrCat(name_of(type), "/", pattern.name, "/", depth);
        const TensorView left = operand_of(gpu, type, pattern, {1, kSide, depth}, generator);
        const TensorView right = operand_of(gpu, type, pattern, {kSide, depth}, generator);
        Results all = multiply_on_each_path(gpu, name, left, right);
        all.insert(all.end(), {{"left", left}, {"right", right}});
        for (const auto& [label, tensor] : all) {
          tensors.add(absl::StrCat(name, "/", label), tensor.type, gpu.download(tensor));
        }
        gpu.free_tensors();
      }
    }
  }
  tensors.write(file);
}

}  // namespace lockstep::benchmark
