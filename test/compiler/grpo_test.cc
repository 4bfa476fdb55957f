// GRPO from its keys to its checkpoints. The random layouts have more.
#include <csignal>

#include "compiler/planner/planner.h"
#include "runtime/generation/built_in_rewards.h"
#include "runtime/io/file.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "runtime/report/comparison.h"
#include "runtime/train/trainer.h"
#include "test/compiler/grpo_fixture.h"
#include "test/compiler/mpirun.h"

namespace lockstep::testing {
namespace {

class GrpoTest : public JobTest {
 protected:
  // The function `reward` has this body.
  Json rewarding(const std::string& body) {
    const std::string file = folder_.write(absl::StrCat("reward", ++files_, ".py"),
                                           "import time\ndef reward(prompts, completions, "
                                           "completion_ids, trainer_state, **fields):\n    " +
                                               body + "\n");
    return {{"reward_funcs", {file + ":reward"}}, {"dataloader_shuffle", false}};
  }

  // From step 2 on, the reward of the seventh row is `expression`.
  std::string failure_of(const std::string& expression, const Json& keys = Json::object()) {
    const std::string output = absl::StrCat("failed", files_);
    const Json reward = rewarding(
        absl::StrCat("return [(", expression, ") if trainer_state.global_step and ids == ",
                     read_lines(absl::StrCat(kCases, "pairs.jsonl"))[6]["prompt_ids"].dump(),
                     " else 1 for ids in fields['prompt_ids']]"));
    const absl::Status status = train_into(output, grpo_case(), with(reward, keys));
    EXPECT_EQ(exit_status(status), 1);
    EXPECT_TRUE(std::filesystem::exists(folder_ / output / "checkpoint-1"));
    return std::string(status.message());
  }

  std::string refusal_of(const Json& keys) {
    const absl::StatusOr<Job> changed = changed_job(job(grpo_case()), keys);
    return refusal_message(changed.ok() ? train_into("refused", grpo_case(), keys)
                                        : changed.status());
  }

  plan::Plan compiled() { return compile(job(grpo_case()), {log_}).value(); }

  static plan::Instruction& first_of(plan::Plan& plan, const std::string& op) {
    plan::Function& function =
        *plan.mutable_sampler()->mutable_step()->mutable_stages(0)->mutable_functions(0);
    return *std::ranges::find(*function.mutable_instructions(), op, &plan::Instruction::op);
  }

  int files_ = 0;
};

TEST_F(GrpoTest, FollowsPyTorchOnItsOwnRollouts) {
  expect_to_follow(run(grpo_case()), "llama_grpo.expected.jsonl");
  expect_to_follow(run(grpo_case(), {{"beta", 0.2}, {"num_iterations", 2}, {"epsilon_high", 0.28}}),
                   "llama_grpo_clipped.expected.jsonl");
}

TEST_F(GrpoTest, TheRewardRisesOverAHundredStepsWithoutAGap) {
  const Outcome outcome =
      run(grpo_case(), {{"max_steps", 100}, {"bf16", true}, {"learning_rate", 3e-3}});
  expect_no_gap(outcome);
  EXPECT_LT(outcome.metrics.front().at("reward"), 0.6);
  EXPECT_GT(outcome.metrics.back().at("reward"), 0.9);
}

TEST_F(GrpoTest, ASamplerThatIsOffShowsInTheGapAndInAComparison) {
  plan::Plan plan = compiled();
  plan::Attribute& scale = *first_of(plan, "cached_attention").add_attributes();
  scale.set_name("scale");
  scale.add_values(0.3);
  const Job made = job(grpo_case());
  ASSERT_OK(train(load_program(plan, made).value(), {log_}));
  EXPECT_GT(Outcome::read(made.output_dir).metrics.front().at("sampler_gap"), 1e-3);

  ASSERT_OK(train_into("sound", grpo_case()));
  const std::array runs = {FinishedRun::read("off", made.output_dir).value(),
                           FinishedRun::read("sound", folder_ / "sound").value()};
  EXPECT_THAT(compare_runs(runs, log_).status().message(),
              has_all("At step 1, its sample 1 in rollouts.jsonl"));
}

TEST_F(GrpoTest, TheCacheSharesTheMemoryOfTheActivations) {
  const plan::Plan plan = compiled();
  const Json one = {{"max_concurrent_replies", 1}};
  EXPECT_EQ(plan.stages(0).arena_bytes(),
            compile(job(grpo_case(), one), {log_}).value().stages(0).arena_bytes());
  const Json many = {{"max_concurrent_replies", 4096}};
  EXPECT_LT(plan.stages(0).arena_bytes(),
            compile(job(grpo_case(), many), {log_}).value().stages(0).arena_bytes());
}

TEST_F(GrpoTest, TheVerifierKeepsASamplerOffTheStateAndWithinItsCache) {
  const auto fault_after = [&](const auto& damage) {
    plan::Plan plan = compiled();
    damage(plan);
    return refusal_message(verify_for_job(plan, job(grpo_case())));
  };
  EXPECT_THAT(fault_after([](plan::Plan& plan) { plan.mutable_sampler()->set_reply_room(13); }),
              has_all("cache", "places"));
  EXPECT_THAT(
      fault_after([](plan::Plan& plan) {
        const auto& globals = plan.stages(0).globals();
        first_of(plan, "sample")
            .mutable_outputs(2)
            ->set_offset(std::ranges::find(globals, plan::Global::FIRST_MOMENT, &plan::Global::role)
                             ->buffer()
                             .offset());
      }),
      has_all("overwrite the step's state"));
}

TEST_F(GrpoTest, ResumesOnAnotherLayoutEvenBetweenIterations) {
  const Json keys = {{"num_iterations", 2}, {"beta", 0.1}, {"max_steps", 6}, {"save_steps", 3}};
  ASSERT_OK(train_into("out", grpo_case(), keys));
  const Outcome whole = Outcome::read(folder_ / "out");
  std::filesystem::remove_all(folder_ / "out/checkpoint-6");
  std::filesystem::remove(folder_ / "out/summary.json");
  ASSERT_OK(
      train_into("out", grpo_case(), with(keys, {{"tensor_parallel_degree", 2}, {"devices", 4}})));
  EXPECT_THAT(log_.str(), has_all("checkpoint-3"));
  EXPECT_TRUE(same_bits(whole, Outcome::read(folder_ / "out")));
}

TEST_F(GrpoTest, ARunThatIsKilledGoesOnAsProcessesOfAnotherLayout) {
  const Json keys = {{"max_steps", 30}, {"save_steps", 2}};
  const pid_t process = launch("lockstep", {"train", grpo_case(), "--output_dir=out",
                                            "--max_steps=30", "--save_steps=2", "--devices=2"});
  wait_for_file("out/checkpoint-4");
  kill(process, SIGKILL);
  wait_for(process);
  const Job made = job(grpo_case(), with(keys, {{"pipeline_parallel_degree", 2}, {"threads", 1}}));
  ASSERT_OK(write_plan(compile(made, {log_}).value(), folder_ / "job.plan",
                       program_path("lockstep-run")));
  const CommandResult result =
      command(LOCKSTEP_MPIRUN, mpirun_arguments(2, {"./job.plan", "--output_dir=out"}));
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.out, has_all("Resuming"));
  EXPECT_TRUE(same_bits(run(grpo_case(), keys), Outcome::read(folder_ / "out")));
}

TEST_F(GrpoTest, ARewardThatFailsStopsTheRunWithACheckpointAndNamesTheRow) {
  EXPECT_THAT(failure_of("1 / 0"),
              has_all("step 2", "pairs.jsonl:7", ":reward", "ZeroDivisionError on line 3"));
  EXPECT_THAT(failure_of("float('nan')"), has_all("pairs.jsonl:7", ":reward", "nan"));
  EXPECT_THAT(failure_of("'high'"), has_all("pairs.jsonl:7", "'high'"));
  EXPECT_THAT(failure_of("__import__('os')._exit(3)"),
              has_all("pairs.jsonl:7", "ended its Python"));
  EXPECT_THAT(failure_of("time.sleep(1000)", {{"reward_timeout", 2}}),
              has_all("pairs.jsonl:7", ":reward", "reward_timeout"));
}

TEST_F(GrpoTest, RewardsGetTheRowsAsInTrlAndAreAddedByTheirWeights) {
  const std::string rows =
      folder_.write("rows.jsonl", R"({"prompt": [{"role": "user", "content": "Hi"}], "bonus": 3}
{"prompt": [{"role": "user", "content": "Ho"}]}
)");
  Json keys = rewarding(
      "assert prompts[0][0]['content'] == 'Hi' and completions[0][0]['role'] == 'assistant'; "
      "return fields['bonus']");
  keys["reward_funcs"].push_back(
      rewarding("return [len(ids) for ids in completion_ids]")["reward_funcs"][0]);
  keys.update({{"reward_weights", {2, 0.5}},
               {"train_dataset_path", rows},
               {"max_steps", 1},
               {"max_completion_length", 1},
               {"do_eval", true},
               {"dev_dataset_path", rows},
               {"tokenizer_name_or_path", absl::StrCat(kCases, "../../examples/dpo/model")}});
  ASSERT_OK(train_into("out", grpo_case(), keys));
  const std::vector<Json> samples = read_lines(folder_ / "out/rollouts.jsonl");
  ASSERT_EQ(samples.size(), 8);
  EXPECT_EQ(samples[3]["reward"], 6.5);
  EXPECT_EQ(samples[4]["reward"], 0.5);
  EXPECT_EQ(samples[4]["group"], 1);
  const std::vector<Json> metrics = read_lines(folder_ / "out/metrics.jsonl");
  EXPECT_EQ(metrics[0]["rewards/reward"], 3);
  EXPECT_EQ(metrics[1]["eval_reward"], 3.5);
}

TEST_F(GrpoTest, RefusalsNameTheKeyAndTheFix) {
  const std::pair<Json, const char*> cases[] = {
      {{{"num_generations", 1}}, "2 or more"},
      {{{"temperature", 0}}, "nothing is learned"},
      {{{"reward_funcs", {"accuracy"}}}, "exact_answer"},
      {{{"reward_funcs", {"absent.py:reward"}}}, "no file"},
      {{{"reward_funcs", {"rewards.py:Absent"}}}, "has no function 'Absent'"},
      {{{"reward_funcs", {"exact_answer"}}}, "no tokenizer"},
      {{{"reward_weights", {1, 2}}}, "one weight for each"},
      {{{"loss_type", "dr_grpo"}}, "dapo"},
      {{{"min_p", 0.1}}, "lacks"},
      {{{"max_seq_len", 85}}, "does not hold a prompt of 80"},
      {{{"task", "sft"}}, "max_completion_length"},
      {{{"engine", "manual"}}, "cannot sample"}};
  for (const auto& [keys, message] : cases) {
    EXPECT_THAT(refusal_of(keys), has_all(message)) << keys;
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "refused"));
}

TEST_F(GrpoTest, ThePlannerPricesSampling) {
  const auto sampling_seconds = [&](int length) {
    const Json keys = {{"model_name_or_path", "meta-llama/Meta-Llama-3-8B"},
                       {"num_hidden_layers", 2},
                       {"continue_training", false},
                       {"cluster", "2xH100-80"},
                       {"bf16", true},
                       {"max_completion_length", length}};
    return planner::advise(job(grpo_case(), keys), {})
        .value()
        .ranking.finalists.front()
        .time.sampling;
  };
  EXPECT_NEAR(sampling_seconds(400) / sampling_seconds(200), 2, 0.1);
}

TEST(BuiltInRewardsTest, AnExactAnswerIsTheLastOneGiven) {
  const auto reward = built_in_rewards().front().of;
  for (const char* right : {"So it is 1,250.", "\\boxed{1250}, not 7",
                            "<answer> $1250.0 </answer> 3", "2 - 1\n#### 1250", "3-1250"}) {
    EXPECT_EQ(reward(right, "5 * 250\n#### 1250"), 1) << right;
  }
  for (const char* wrong : {"", "1250 or 3", "-1250", "12.50", "\\boxed{7} 1250"}) {
    EXPECT_EQ(reward(wrong, "1250"), 0) << wrong;
  }
  EXPECT_EQ(reward("It is \\boxed{\\frac{1}{2}}.", "\\frac{1}{2}"), 1);
  EXPECT_EQ(reward(" Paris.\n", "Paris"), 1);
  EXPECT_EQ(reward("Not Paris", "Paris"), 0);
}

}  // namespace
}  // namespace lockstep::testing
