#include "test/cuda/bundle/benchmark/cases.h"

#include <cmath>
#include <numeric>
#include <random>

#include "runtime/device/named_kernels.h"

namespace lockstep::benchmark {
namespace {

constexpr ElementType kHalf = ElementType::kBfloat16;
constexpr ElementType kFloat = ElementType::kFloat32;
constexpr int64_t kGrains = 8;
constexpr double kEpsilon = 1e-5;
// Small enough that no contribution leaves the range of fixed point.
constexpr float kGradientDeviation = 1.0F / 1024;

using Widths = std::vector<int64_t>;

template <typename Integer>
TensorView upload_integers(Gpu& gpu, const Shape& shape, const std::vector<Integer>& values) {
  return gpu.upload(sizeof(Integer) == 4 ? ElementType::kInt32 : ElementType::kInt64, shape,
                    std::as_bytes(std::span(values)));
}

TensorView random_weight(Gpu& gpu, int64_t outputs, int64_t inputs) {
  return random_tensor(gpu, kHalf, {outputs, inputs}, 1 / std::sqrt(static_cast<float>(inputs)));
}

// What a kernel takes after its own operands to add to a weight's gradient in fixed point.
KernelCall adding_to(Gpu& gpu, const Shape& weight, KernelCall call) {
  constexpr int64_t kContributions = 64;
  call.attributes.emplace_back("writers", 1);
  call.attributes.emplace_back("block", call.inputs[0].shape[1]);
  call.inputs.push_back(upload_integers<int64_t>(gpu, {}, {kContributions}));
  call.outputs.push_back({nullptr, ElementType::kInt64, weight});
  call.outputs.push_back({nullptr, ElementType::kInt64, {1}});
  return call;
}

class Cases {
 public:
  explicit Cases(Model model) : model_(std::move(model)) {}

  std::vector<Case> all() && {
    const int64_t width = model_.width;
    const int64_t intermediate = model_.intermediate;
    const int64_t keys = model_.key_heads * model_.head_size;
    const Widths attention = {model_.heads * model_.head_size, keys, keys};
    add_forward("up", width, {intermediate}, 1);
    add_forward("down", intermediate, {width}, kGrains);
    add_forward("qkv", width, attention, 1);
    add_forward("gate_up", width, {intermediate, intermediate}, 1);
    add_input_gradient("down", intermediate, {width}, 1);
    add_input_gradient("qkv", width, attention, kGrains);
    add_input_gradient("gate_up", width, {intermediate, intermediate}, kGrains);
    add_weight_gradient("up", width, intermediate);
    add_weight_gradient("key", width, keys);
    add_attention();
    add_head();
    add_norms();
    add_swiglu_and_rotary();
    return std::move(cases_);
  }

 private:
  Shape tokens_of(int64_t width) const { return {1, model_.tokens, width}; }

  double product_flops(int64_t inputs, const Widths& outputs) const {
    return 2.0 * static_cast<double>(model_.tokens * inputs *
                                     std::reduce(outputs.begin(), outputs.end()));
  }

  void add(const std::string& kernel, const std::string& part, double flops,
           const std::function<KernelCall(Gpu&)>& make) {
    const std::string name = absl::StrCat(model_.name, "/", kernel, part.empty() ? "" : "/", part);
    cases_.push_back({kernel, name, flops, [=](Gpu& gpu) {
                        KernelCall call = make(gpu);
                        call.kernel = kernel;
                        return call;
                      }});
  }

  void add_forward(const char* part, int64_t inputs, const Widths& outputs, int64_t grains) {
    add(outputs.size() > 1 ? "linears" : "linear", part, product_flops(inputs, outputs),
        [=, shape = tokens_of(inputs)](Gpu& gpu) {
          KernelCall call = {.inputs = {random_tensor(gpu, kHalf, shape)},
                             .attributes = {{"grains", grains}}};
          for (const int64_t width : outputs) {
            call.inputs.push_back(random_weight(gpu, width, inputs));
            call.outputs.push_back({nullptr, kHalf, {1, shape[1], width}});
          }
          return call;
        });
  }

  void add_input_gradient(const char* part, int64_t inputs, const Widths& outputs, int64_t grains) {
    add("linear_input_grad", part, product_flops(inputs, outputs),
        [=, shape = tokens_of(inputs)](Gpu& gpu) {
          KernelCall call = {.outputs = {{nullptr, kHalf, shape}},
                             .attributes = {{"grains", grains}}};
          for (const int64_t width : outputs) {
            call.inputs.push_back(random_tensor(gpu, kHalf, {1, shape[1], width}));
          }
          for (const int64_t width : outputs) {
            call.inputs.push_back(random_weight(gpu, width, inputs));
          }
          return call;
        });
  }

  void add_weight_gradient(const char* part, int64_t inputs, int64_t outputs) {
    add("linear_weight_grad", part, product_flops(inputs, {outputs}),
        [=, of_inputs = tokens_of(inputs), of_outputs = tokens_of(outputs)](Gpu& gpu) {
          return adding_to(gpu, {outputs, inputs},
                           {.inputs = {random_tensor(gpu, kHalf, of_outputs, kGradientDeviation),
                                       random_tensor(gpu, kHalf, of_inputs)}});
        });
  }

  // The row is one causal sequence. The backward kernels get plausible normalizers, not those of a
  // forward pass, so that a profiler sees no other launch. FLOPs are the seven useful products: two
  // forward, and five backward as FlashAttention counts them.
  void add_attention() {
    const Model model = model_;
    const Shape queries = tokens_of(model.heads * model.head_size);
    const Shape keys = tokens_of(model.key_heads * model.head_size);
    const Shape heads = tokens_of(model.heads);
    const double product = product_flops(model.tokens, {queries[2]}) / 2;
    const auto start = [=](Gpu& gpu, const std::vector<TensorView>& more,
                           std::vector<TensorView> outputs) {
      const auto limit = static_cast<int32_t>(model.tokens);
      KernelCall call = {
          .inputs = {random_tensor(gpu, kHalf, queries), random_tensor(gpu, kHalf, keys),
                     random_tensor(gpu, kHalf, keys),
                     upload_integers<int32_t>(gpu, {1, model.tokens}, {limit})},
          .outputs = std::move(outputs),
          .attributes = {{"head_size", model.head_size}}};
      call.inputs.insert(call.inputs.end(), more.begin(), more.end());
      return call;
    };
    const auto normalizers = [=](Gpu& gpu) {
      return random_tensor(gpu, kFloat, heads, 0.1F, std::log(static_cast<float>(model.tokens)));
    };
    add("attention", "", 2 * product, [=](Gpu& gpu) {
      return start(gpu, {}, {{nullptr, kHalf, queries}, {nullptr, kFloat, heads}});
    });
    add("attention_query_grad", "", product, [=](Gpu& gpu) {
      return start(gpu,
                   {random_tensor(gpu, kHalf, queries), normalizers(gpu),
                    random_tensor(gpu, kHalf, queries)},
                   {{nullptr, kHalf, queries}, {nullptr, kFloat, heads}});
    });
    add("attention_key_value_grad", "", 4 * product, [=](Gpu& gpu) {
      KernelCall call = start(
          gpu,
          {normalizers(gpu), random_tensor(gpu, kFloat, heads), random_tensor(gpu, kHalf, queries)},
          {{nullptr, kHalf, keys}, {nullptr, kHalf, keys}});
      call.attributes.emplace_back("grains", std::min(kGrains, model.heads) / model.key_heads);
      return call;
    });
  }

  void add_head() {
    const Model model = model_;
    const Shape hidden = tokens_of(model.width);
    const Shape tokens = {1, model.tokens};
    const double product = product_flops(model.width, {model.vocabulary});
    const auto start = [=](Gpu& gpu) {
      constexpr int64_t kPrime = 7919;
      std::vector<int32_t> labels(model.tokens);
      for (int64_t token = 0; token < model.tokens; ++token) {
        labels[token] = static_cast<int32_t>(token * kPrime % model.vocabulary);
      }
      return KernelCall{.inputs = {random_tensor(gpu, kHalf, hidden),
                                   random_weight(gpu, model.vocabulary, model.width),
                                   upload_integers(gpu, tokens, labels)},
                        .attributes = {{"grains", kGrains}, {"vocabulary", model.vocabulary}}};
    };
    add("head_statistics", "", product, [=](Gpu& gpu) {
      KernelCall call = start(gpu);
      call.outputs = {{nullptr, kFloat, {1, model.tokens, kGrains * kHeadStatistics}}};
      return call;
    });
    add("head_grad", "", 3 * product, [=](Gpu& gpu) {
      KernelCall call = start(gpu);
      const float normalizer = std::log(static_cast<float>(model.vocabulary)) + 0.5F;
      call.inputs.push_back(random_tensor(gpu, kFloat, tokens, 0.1F, normalizer));
      call.inputs.push_back(random_tensor(gpu, kFloat, tokens, kGradientDeviation));
      call.outputs = {{nullptr, kHalf, hidden}};
      const int64_t bytes = head_workspace_bytes(model.tokens, model.width, kGrains);
      call.workspace = {gpu.allocate(kFloat, {divide_up(bytes, 4)}).data,
                        static_cast<size_t>(bytes)};
      return adding_to(gpu, {model.vocabulary, model.width}, call);
    });
  }

  // `make` gives a call of the kernel with that name, which stands for a rowwise one.
  void add_named(const char* kernel, const char* name,
                 const std::function<KernelCall(Gpu&)>& make) {
    add(kernel, name, 0, [=](Gpu& gpu) {
      KernelCall call = make(gpu);
      call.kernel = name;
      NamedKernels().spell_out(call);
      return call;
    });
  }

  void add_rowwise(const char* name, const std::vector<Shape>& inputs, size_t outputs) {
    add_named(kRowwise, name, [=](Gpu& gpu) {
      KernelCall call = {.outputs = std::vector(outputs, TensorView{nullptr, kHalf, inputs[0]}),
                         .attributes = {{"epsilon", kEpsilon}}};
      for (const Shape& shape : inputs) {
        call.inputs.push_back(random_tensor(gpu, kHalf, shape));
      }
      return call;
    });
  }

  void add_norms() {
    const Shape hidden = tokens_of(model_.width);
    const Shape weight = {model_.width};
    add_rowwise("add_rms_norm", {hidden, hidden, weight}, 2);
    add_rowwise("rms_norm_input_grad", {hidden, weight, hidden}, 1);
    add_named(kRowwiseWeightGrad, "rms_norm_weight_grad", [=](Gpu& gpu) {
      return adding_to(gpu, weight,
                       {.inputs = {random_tensor(gpu, kHalf, hidden),
                                   random_tensor(gpu, kHalf, hidden, kGradientDeviation)},
                        .attributes = {{"epsilon", kEpsilon}}});
    });
  }

  void add_swiglu_and_rotary() {
    const Shape inner = tokens_of(model_.intermediate);
    const Shape queries = tokens_of(model_.heads * model_.head_size);
    add_rowwise("swiglu", {inner, inner}, 1);
    add_rowwise("swiglu_grad", {inner, inner, inner}, 2);
    add_named(kRowwise, "rotary", [=, angles = tokens_of(model_.head_size)](Gpu& gpu) {
      return KernelCall{
          .inputs = {random_tensor(gpu, kHalf, queries), random_tensor(gpu, kFloat, angles)},
          .outputs = {{nullptr, kHalf, queries}},
          .attributes = {{"inverse", 0}}};
    });
  }

  Model model_;
  std::vector<Case> cases_;
};

bool adds_to_a_weight(const KernelCall& call) { return call.has("writers"); }

}  // namespace

Model model_named(const std::string& name) {
  // The small one's tokens end inside a tile.
  for (const Model& model : {Model{"1b", 4096, 2048, 5632, 32, 4, 64, 32'000},
                             Model{"7b", 4096, 4096, 11'008, 32, 8, 128, 152'064},
                             Model{"small", 136, 128, 256, 4, 2, 64, 384}}) {
    if (model.name == name) {
      return model;
    }
  }
  stop(absl::StrCat("There is no model named ", name, ".\n  Choose from 1b, 7b and small."));
}

std::vector<Case> cases_of(const Model& model) { return Cases(model).all(); }

KernelCall with_fresh_outputs(Gpu& gpu, KernelCall call) {
  constexpr int kPoison = 0xff;
  const size_t written = call.outputs.size() - (adds_to_a_weight(call) ? 2 : 0);
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    TensorView& output = call.outputs[index];
    output = gpu.allocate(output.type, output.shape);
    gpu.set_bytes(output, index < written ? kPoison : 0);
  }
  return call;
}

KernelCall as_fast(KernelCall call) {
  for (KernelAttribute& attribute : call.attributes) {
    if (attribute.name == "grains" && call.kernel.starts_with("linear")) {
      attribute.values = {1};
    }
  }
  if (adds_to_a_weight(call)) {
    call.inputs.pop_back();
    call.outputs.end()[-2].type = kFloat;
  }
  return call;
}

TensorView upload_floats(Gpu& gpu, ElementType type, const Shape& shape,
                         const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * element_bytes(type));
  narrow(values.data(), std::ssize(values), type, bytes.data());
  return gpu.upload(type, shape, bytes);
}

TensorView random_tensor(Gpu& gpu, ElementType type, const Shape& shape, float deviation,
                         float mean) {
  // The values repeat after a prime number of elements, so no two rows are alike.
  constexpr int64_t kPeriod = 262'147;
  static std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): runs are compared.
  std::normal_distribution<float> distribution(mean, deviation);
  std::vector<float> values(std::min(kPeriod, element_count(shape)));
  std::ranges::generate(values, [&] { return distribution(generator); });
  return upload_floats(gpu, type, shape, values);
}

}  // namespace lockstep::benchmark
