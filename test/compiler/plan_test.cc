// What is in a plan, and what is refused when one is loaded.
#include <sstream>

#include "compiler/compile.h"
#include "runtime/io/file.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "runtime/train/trainer.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

class PlanTest : public JobTest {
 protected:
  plan::Plan compiled(const Json& keys) { return compile(job(kDpoCase, keys), {log_, {}}).value(); }

  std::ostringstream log_;
};

// As "op location", for the micro-batch's instructions whose location starts with `prefix`.
std::vector<std::string> collectives(const plan::Plan& plan, const std::string& prefix) {
  std::vector<std::string> found;
  for (const plan::Instruction& instruction : plan.functions(0).instructions()) {
    if (instruction.op().starts_with("all_") && instruction.location().starts_with(prefix)) {
      found.push_back(instruction.op() + " " + instruction.location().substr(prefix.size()));
    }
  }
  return found;
}

int64_t parameter_elements(const plan::Plan& plan) {
  int64_t count = 0;
  for (const plan::Global& global : plan.globals()) {
    if (global.role() == plan::Global::PARAMETER && global.buffer().shape_size() == 2) {
      count += global.buffer().shape(0) * global.buffer().shape(1);
    }
  }
  return count;
}

TEST_F(PlanTest, ALayerHasMegatronsFourReductions) {
  const plan::Plan plan = compiled({{"tensor_parallel_degree", 4}, {"devices", 8}});
  EXPECT_THAT(collectives(plan, "model.layers.1."),
              ElementsAre("all_reduce self_attn.o_proj", "all_reduce mlp.down_proj",
                          "all_reduce mlp.gate_proj", "all_reduce self_attn.q_proj"));
  EXPECT_EQ(log_.str(), "");
}

TEST_F(PlanTest, DataRanksTalkOnlyInTheUpdate) {
  EXPECT_THAT(collectives(compiled({{"devices", 4}}), ""), ::testing::IsEmpty());
}

TEST_F(PlanTest, TheWorkIsDividedAndThePlanDoesNotGrow) {
  const plan::Plan one = compiled(Json::object());
  const plan::Plan eight = compiled({{"tensor_parallel_degree", 8}});
  EXPECT_EQ(parameter_elements(one), 8 * parameter_elements(eight));
  EXPECT_LT(eight.arena_bytes(), one.arena_bytes() / 4);
  const auto size = [&](int devices) {
    return compiled({{"devices", devices}, {"global_batch_size", 1024}}).ByteSizeLong();
  };
  EXPECT_LT(size(1024), size(2) * 1.02);
}

TEST_F(PlanTest, APlanThatSplitsAnUngrainedSumGetsARemark) {
  Json keys = {{"tensor_parallel_degree", 2}};
  keys["parallelize"]["mp_config"]["parallelize_plan"]["model.layers.0.mlp.up_proj"] =
      "RowWiseParallel";
  compiled(keys);
  EXPECT_THAT(log_.str(), has_all("remark: model.layers.0.mlp.up_proj", "gathers", "131072 bytes",
                                  "RowWiseParallel on model.layers.0.mlp.up_proj"));
}

TEST_F(PlanTest, AnOpThatTheDeviceLacksOrAStrayBufferIsRefusedAtLoad) {
  const auto load = [&](void (*damage)(plan::Instruction&)) {
    plan::Plan plan = compiled(Json::object());
    damage(*plan.mutable_functions(0)->mutable_instructions(1));
    return refusal_message(train(load_program(plan, job(kDpoCase)).value(), {log_, false, {}}));
  };
  EXPECT_THAT(load([](plan::Instruction& instruction) { instruction.set_op("c_split"); }),
              has_all("instruction 1 of micro_batch", "c_split", "embed_tokens", "lacks"));
  EXPECT_THAT(load([](plan::Instruction& instruction) {
                instruction.mutable_outputs(0)->set_shape(0, 1 << 30);
              }),
              has_all("instruction 1", "outside the arena"));
  EXPECT_THAT(load([](plan::Instruction& instruction) { instruction.mutable_group()->add_axes(); }),
              has_all("instruction 1", "outside the mesh"));
}

TEST_F(PlanTest, ADamagedFileIsRefused) {
  ASSERT_OK(write_plan(compiled(Json::object()), folder_ / "job.plan", "runner"));
  ASSERT_OK(read_plan(folder_ / "job.plan"));
  const std::string whole = read_file(folder_ / "job.plan").value();
  const auto read = [&](const std::string& contents) {
    return refusal_message(read_plan(folder_.write("bad.plan", contents)));
  };
  const auto flipped = [&](size_t position) {
    std::string contents = whole;
    contents[position] ^= 2;
    return contents;
  };
  EXPECT_THAT(read(whole.substr(0, whole.size() / 2)), has_all("bad.plan", "cut short"));
  EXPECT_THAT(read(flipped(whole.size() / 2)), has_all("bad.plan", "checksum"));
  EXPECT_THAT(read(flipped(whole.find('\0') + 16)), has_all("format version 3"));
  EXPECT_THAT(read("{}"), has_all("not a whole plan"));
}

// A plan of each released format version stays here, with the weights and data that it names.
TEST_F(PlanTest, APlanOfFormatVersionOneStillRuns) {
  const CommandResult result =
      command("lockstep-run", {absl::StrCat(kCases, "version_1.plan"), "--output_dir", "old",
                               "--model_name_or_path", absl::StrCat(kCases, "llama"),
                               "--train_dataset_path", absl::StrCat(kCases, "pairs.jsonl")});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_TRUE(same_bits(Outcome::read(folder_ / "old"), run(kDpoCase)));
}

}  // namespace
}  // namespace lockstep::testing
