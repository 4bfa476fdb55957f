// A plan's rowwise expression. One that is accepted reads back from its own text, and runs.
#include <deque>

#include "runtime/cpu/cpu_device.h"
#include "runtime/device/rowwise_call.h"
#include "runtime/rowwise/text.h"
#include "test/fuzz/fuzzing.h"

namespace lockstep::testing {
namespace {

void run(const rowwise::Expression& expression, int64_t groups) {
  // Each tensor is a heap block of its own, so that the address sanitizer sees an overrun.
  std::deque<std::vector<float>> memory;
  const auto tensor = [&](rowwise::Op kind, int64_t width) {
    const int64_t features = width * (rowwise::is_grouped(kind) ? groups : 1);
    const Shape shape = rowwise::is_weight(kind) ? Shape{features} : Shape{1, 2, features};
    float* values = memory.emplace_back(element_count(shape), 0.5F).data();
    return TensorView{reinterpret_cast<std::byte*>(values), ElementType::kFloat32, shape};
  };
  KernelCall call = {.kernel = kRowwise,
                     .expression = std::make_shared<rowwise::Expression>(expression)};
  for (const rowwise::Node& input : expression.inputs()) {
    call.inputs.push_back(tensor(input.op, input.width));
  }
  for (size_t result = 0; result < expression.results.size(); ++result) {
    call.outputs.push_back(tensor(rowwise::Op::kToken, expression.result_width(result)));
  }
  static const auto kDevice = cpu::make_device({cpu::supported_primitives().front(), 1, false});
  LOCKSTEP_CHECK(kDevice->launch(Stream::kCompute, call).ok());
}

}  // namespace
}  // namespace lockstep::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lockstep::testing;
  const auto expression = lockstep::rowwise::from_text(as_text(data, size));
  if (is_accepted(expression.status())) {
    const auto again = lockstep::rowwise::from_text(to_text(*expression));
    LOCKSTEP_CHECK(again.ok() && to_text(*again) == to_text(*expression));
    run(*expression, 1 + static_cast<int64_t>(size % 4));
  }
  return 0;
}
