// The generated kernels under the real NVRTC, which needs no GPU.
#include "runtime/cuda/rowwise/nvrtc.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

#include "runtime/cuda/rowwise/source.h"
#include "runtime/device/named_kernels.h"
#include "test/cuda/expressions_wanted.h"
#include "test/runtime/rowwise/random_expression.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {

// Nothing runs here.
std::vector<Runner> all_runners(ElementType /*precision*/) { return {}; }

namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr ElementType kHalf = ElementType::kBfloat16;
constexpr cuda::CompileTarget kPtx = {80, true};

// One program of many calls' kernels, as NVRTC is slow to start.
cuda::Compiled compile_together(const std::vector<cuda::CallForm>& forms,
                                cuda::CompileTarget target) {
  std::string source(cuda::rowwise_prelude());
  for (size_t index = 0; index < forms.size(); ++index) {
    source += absl::StrReplaceAll(cuda::write_source(forms[index]).text,
                                  {{" run_", absl::StrCat(" run", index, "_")}});
  }
  absl::StatusOr<cuda::Compiled> compiled = cuda::compile(source, target);
  EXPECT_EQ(compiled.status(), absl::OkStatus());
  return compiled.value_or(cuda::Compiled());
}

cuda::CallForm random_form(int seed) {
  constexpr std::array kTypes = {ElementType::kFloat32, kHalf, ElementType::kFloat16};
  cuda::CallForm form = {std::make_shared<rowwise::Expression>(random_expression(seed, true))};
  form.merged = form.expression->is_pointwise() && seed % 2 == 0 ? 8 : 1;
  form.tensors.assign(form.expression->inputs().size() + 1, {kTypes[seed % 3], seed % 7 != 0});
  if (seed % 5 == 0) {
    form.total_type = seed % 2 == 0 ? ElementType::kInt64 : ElementType::kFloat32;
  }
  return form;
}

TEST(NvrtcTest, CompilesRandomExpressions) {
  constexpr int kTogether = 25;
  const int count = expressions_wanted(100);
  for (int first = 0; first < count && !HasFailure(); first += kTogether) {
    std::vector<cuda::CallForm> forms;
    for (int seed = first; seed < std::min(first + kTogether, count); ++seed) {
      forms.push_back(random_form(seed));
    }
    const std::string code = compile_together(forms, kPtx).image;
    for (size_t index = 0; index < forms.size(); ++index) {
      EXPECT_TRUE(absl::StrContains(code, absl::StrCat(".entry run", index, "_"))) << first + index;
    }
  }
}

TensorView tokens_of(int64_t width, ElementType type = kHalf) {
  return {nullptr, type, {1, 4096, width}};
}

cuda::CallForm form_of(const char* kernel, std::vector<TensorView> inputs,
                       std::vector<TensorView> outputs, int inverse = 0) {
  KernelCall call = {
      kernel, std::move(inputs), std::move(outputs), {{"epsilon", 1e-5}, {"inverse", inverse}}};
  NamedKernels().spell_out(call);
  return cuda::CallForm::of(call);
}

// Their formulas have no fused product of their own.
std::vector<cuda::CallForm> norms_and_rotary() {
  std::vector<cuda::CallForm> forms;
  for (const int64_t width : {576, 8192}) {
    const TensorView x = tokens_of(width);
    const TensorView weight = {nullptr, kHalf, {width}};
    const TensorView sum = {nullptr, ElementType::kInt64, {width}};
    forms.push_back(form_of("add_rms_norm", {x, x, weight}, {x, x}));
    forms.push_back(form_of("rms_norm_input_grad", {x, weight, x}, {x}));
    forms.push_back(form_of("rms_norm_weight_grad", {x, x}, {sum, sum}));
  }
  for (const int inverse : {0, 1}) {
    forms.push_back(form_of("rotary", {tokens_of(4096), tokens_of(128, ElementType::kFloat32)},
                            {tokens_of(4096)}, inverse));
  }
  return forms;
}

std::vector<cuda::CallForm> llama_kernels() {
  std::vector<cuda::CallForm> forms = norms_and_rotary();
  const TensorView x = tokens_of(11'008);
  forms.push_back(form_of("swiglu", {x, x}, {x}));
  forms.push_back(form_of("swiglu_grad", {x, x, x}, {x, x}));
  return forms;
}

TEST(NvrtcTest, ALlamasKernelsStayInRegisters) {
  // With a driver, NVRTC would answer from its cache, and without the assembler's report.
  setenv("CUDA_CACHE_DISABLE", "1", 1);  // NOLINT(concurrency-mt-unsafe): one thread.
  for (const int capability : {80, 90}) {
    const std::string report = compile_together(llama_kernels(), cuda::target_for(capability)).log;
    EXPECT_THAT(report, HasSubstr(absl::StrCat("for 'sm_", capability, "'")));
    EXPECT_THAT(report, HasSubstr(" 0 bytes spill"));
    EXPECT_THAT(report, Not(ContainsRegex("[1-9][0-9]* bytes (spill|stack)")));
  }
}

// The assembler may fuse a product and a sum only if they name no rounding.
TEST(NvrtcTest, ALlamasKernelsRoundEveryOperationAndMoveWholeVectors) {
  const std::string code = compile_together(llama_kernels(), kPtx).image;
  for (const char* wanted : {"mul.rn.f32", "div.rn.f32", "sqrt.rn.f32", "ld.global.v4"}) {
    EXPECT_TRUE(absl::StrContains(code, wanted)) << wanted;
  }
  for (const char* unwanted :
       {"mul.f32", "add.f32", "sub.f32", ".approx", ".full", ".ftz", "global.u16", "global.b16"}) {
    EXPECT_FALSE(absl::StrContains(code, unwanted)) << unwanted;
  }
  EXPECT_FALSE(absl::StrContains(compile_together(norms_and_rotary(), kPtx).image, "fma."));
}

TEST(NvrtcTest, AChipThatItDoesNotKnowGetsPtx) {
  EXPECT_FALSE(cuda::target_for(90).wants_ptx);
  EXPECT_TRUE(cuda::target_for(990).wants_ptx);
}

TEST(NvrtcTest, AFailureHasTheCompilersMessage) {
  EXPECT_THAT(std::string(cuda::compile("int x = nonsense;", kPtx).status().message()),
              ::testing::AllOf(HasSubstr("NVRTC could not compile"), HasSubstr("nonsense")));
}

}  // namespace
}  // namespace lockstep::testing
