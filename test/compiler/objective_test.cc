// Objectives that a program adds. They stay registered, so these tests are a program of their own.
#include "models/objective.h"

#include "common/step_names.h"
#include "models/objectives/dpo.h"
#include "models/objectives/next_token.h"
#include "runtime/job/remarks.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

void add_hinge_loss(ForwardPass& pass) {
  const Replies ratios = pass.pair_log_probs().ratios();
  const Tensor margin = (ratios.chosen - ratios.rejected) * pass.job.beta;
  const Tensor shortfall = -margin + 1;
  pass.minimize(shortfall * (shortfall > constant_like(0, shortfall)));
  pass.report("margin", margin);
  pass.report("chosen_tokens", pass.reply_lengths().chosen);
}

void add_likelihood_loss(ForwardPass& pass) {
  pass.minimize(-pass.label_log_probs());
  pass.report(step_names::kAccuracy, label_hits(pass.label_log_probs()));
}

TaskTraits renamed(RowForm form, const std::string& name) {
  TaskTraits task = built_in_task(form);
  task.name = name;
  return task;
}

const Json& split_layout() {
  static const Json keys = with(pipeline(2), {{"tensor_parallel_degree", 2}, {"devices", 8}});
  return keys;
}

class ObjectiveTest : public PlanFixture {
 protected:
  static void SetUpTestSuite() {
    static const bool is_registered = [] {
      TaskTraits hinge = renamed(RowForm::kPairs, "own_hinge");
      hinge.metrics = {"margin", "chosen_tokens"};
      const Objective objectives[] = {
          {hinge, add_hinge_loss},
          {renamed(RowForm::kSequences, "own_sft"), add_likelihood_loss},
          {renamed(RowForm::kWindows, "own_pretrain"), add_likelihood_loss}};
      return std::ranges::all_of(objectives,
                                 [](const Objective& own) { return register_objective(own).ok(); });
    }();
    ASSERT_TRUE(is_registered);
  }

  const Json short_ = {{"max_steps", 3}, {"global_batch_size", 4}};
  const Json hinge_ = with(short_, {{"task", "own_hinge"}});
};

TEST_F(ObjectiveTest, OneOnPairsTrainsLikeTheBuiltInLossWithItsFormula) {
  for (const bool reference_free : {false, true}) {
    const Json keys = {{"reference_free", reference_free}};
    const Outcome own = run(kDpoCase, with(hinge_, keys));
    const Outcome built_in = run(kDpoCase, with(with(short_, keys), {{"loss_type", "hinge"}}));
    EXPECT_TRUE(own.weights == built_in.weights);
    ASSERT_EQ(own.metrics.size(), 3);
    for (size_t step = 0; step < own.metrics.size(); ++step) {
      EXPECT_EQ(own.metrics[step].at("loss"), built_in.metrics[step].at("loss"));
      EXPECT_EQ(own.metrics[step].at("margin"), built_in.metrics[step].at("rewards/margins"));
      EXPECT_GE(own.metrics[step].at("chosen_tokens"), 1);
      EXPECT_FALSE(own.metrics[step].contains("rewards/margins"));
    }
    EXPECT_TRUE(same_bits(own, run(kDpoCase, with(with(hinge_, keys), split_layout()))));
  }
}

TEST_F(ObjectiveTest, ThoseOnLabelsTrainAndEvaluateLikeTheBuiltInOnes) {
  for (const std::string task : {"sft", "pretrain"}) {
    const Json keys = with(with(task_keys(task), short_), {{"do_eval", true}, {"eval_iters", 1}});
    const Json own = with(keys, {{"task", "own_" + task}});
    const Outcome expected = run(kDpoCase, keys);
    EXPECT_TRUE(same_bits(expected, run(kDpoCase, own))) << task;
    EXPECT_TRUE(same_bits(expected, run(kDpoCase, with(own, split_layout())))) << task;
  }
}

TEST_F(ObjectiveTest, ItsPlanRunsOnTheStockRuntime) {
  const Json of_pairs = with(with(task_keys("dpo"), hinge_),
                             {{"do_eval", true}, {"metric_for_best_model", "margin"}});
  const Json of_windows = with(with(task_keys("pretrain"), short_), {{"task", "own_pretrain"}});
  for (const Json& keys : {of_pairs, of_windows}) {
    const std::string name = keys.at("task");
    const plan::Plan plan = compiled(with(keys, split_layout()));
    ASSERT_EQ(write_plan(plan, folder_ / "own.plan", "lockstep-run"), absl::OkStatus());
    const CommandResult result = command("lockstep-run", {"own.plan", "--output_dir", name});
    ASSERT_EQ(result.status, 0) << result.error;
    EXPECT_TRUE(same_bits(Outcome::read(folder_ / name), run(kDpoCase, keys))) << name;
  }
}

TEST_F(ObjectiveTest, APlanCarriesOnlyATaskThatIsNotBuiltIn) {
  EXPECT_FALSE(compiled(short_).has_own_task());
  plan::Plan plan = compiled(hinge_);
  EXPECT_EQ(job_of_plan(plan, {}).value().task, "own_hinge");
  plan.mutable_own_task()->set_has_reference(false);
  EXPECT_THAT(refusal_message(job_of_plan(plan, {})), has_all("own_hinge differs"));
}

TEST_F(ObjectiveTest, AJobThatDoesNotFitItIsRefused) {
  const auto refused = [&](const std::vector<std::string>& arguments) {
    return refusal_message(read_job(kDpoCase, arguments));
  };
  EXPECT_THAT(refused({"--task", "hinge"}),
              has_all("task hinge", R"("dpo", "sft", "pretrain", "grpo", "own_hinge", "own_sft")"));
  EXPECT_THAT(refused({"--task=own_hinge", "--do_eval", "--metric_for_best_model=ppl"}),
              has_all("not a metric of own_hinge", "loss, margin, chosen_tokens."));
  EXPECT_THAT(train_into("manual", kDpoCase, with(hinge_, {{"engine", "manual"}})).ToString(),
              has_all("does not have this task"));
}

TEST_F(ObjectiveTest, ItMayHaveTheNameOfATaskThatWeLack) {
  EXPECT_THAT(refusal_message(read_job(kDpoCase, {"--task", "rm"})), has_all("a reward model"));
  ASSERT_EQ(register_objective({renamed(RowForm::kPairs, "kto"), add_dpo_loss}), absl::OkStatus());
  EXPECT_TRUE(same_bits(run(kDpoCase, short_), run(kDpoCase, with(short_, {{"task", "kto"}}))));
}

TEST_F(ObjectiveTest, AFaultyRegistrationIsRefused) {
  const auto refused = [](const TaskTraits& task) {
    return register_objective({task, add_next_token_loss}).ToString();
  };
  EXPECT_THAT(refused({.name = "dpo"}), has_all("dpo is registered already"));
  EXPECT_THAT(refused({.name = "own_sft"}), has_all("own_sft is registered already"));
  EXPECT_THAT(refused({.name = "two words"}), has_all("cannot be called"));
  EXPECT_THAT(refused({.name = "odd", .has_reference = true}), has_all("only rows of pairs"));
  EXPECT_THAT(refused({.name = "odd", .metrics = {"tokens"}}), has_all("\"tokens\"", "taken"));
  EXPECT_THAT(register_objective({{.name = "odd"}, nullptr}).ToString(), has_all("add_loss"));
  EXPECT_EQ(find_task("odd"), nullptr);
}

TEST_F(ObjectiveTest, TermsOfTheWrongKindAreRefused) {
  ASSERT_EQ(register_objective({{.name = "no_pairs"}, add_hinge_loss}), absl::OkStatus());
  ASSERT_EQ(register_objective({{.name = "by_label", .row_form = RowForm::kPairs},
                                [](ForwardPass& pass) { pass.minimize(-pass.label_log_probs()); }}),
            absl::OkStatus());
  const auto refused = [&](const char* task) {
    return refusal_message(compile(job(kDpoCase, {{"task", task}}), {log_, {}}));
  };
  EXPECT_THAT(refused("no_pairs"), has_all("calls pair_log_probs()", "row_form to kPairs"));
  EXPECT_THAT(refused("by_label"), has_all("terms of loss", "not one for each pair"));
}

TEST_F(ObjectiveTest, ALossTypeGetsARemark) {
  EXPECT_THAT(remarks_on(job(kDpoCase, with(hinge_, {{"loss_type", "simpo"}}))),
              ::testing::Contains(has_all("only if the objective own_hinge", "no reference")));
}

TEST_F(ObjectiveTest, AnIncompleteOneIsRefusedWhenItIsCompiled) {
  ASSERT_EQ(register_objective({{.name = "idle"}, [](ForwardPass& /*pass*/) {}}), absl::OkStatus());
  ASSERT_EQ(register_objective({{.name = "other", .metrics = {"entropy"}}, add_next_token_loss}),
            absl::OkStatus());
  ASSERT_EQ(register_task({.name = "bare"}), absl::OkStatus());
  const auto refused = [&](const char* task) {
    return refusal_message(compile(job(kDpoCase, {{"task", task}}), {log_, {}}));
  };
  EXPECT_THAT(refused("idle"), has_all("idle has no loss"));
  EXPECT_THAT(refused("other"), has_all("reports accuracy", "lists entropy"));
  EXPECT_THAT(refused("bare"), has_all("not an objective", "dpo, sft, pretrain, grpo, own_hinge"));
}

}  // namespace
}  // namespace lockstep::testing
