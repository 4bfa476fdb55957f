#include "runtime/data/builtin_templates.h"
#include "test/runtime/data/data_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Not;

// A turn is "u:text$" or "a:text$".
constexpr char kTurns[] =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}";

constexpr char kTwoTurns[] = "{'messages':[{U:'q'},{A:'a'},{U:'r'},{A:'b'}]}";

class JinjaTemplateTest : public ExampleFixture {
 protected:
  void give_the_model(const std::string& source) {
    folder_.write("model/chat_template.jinja", source);
  }
};

TEST_F(JinjaTemplateTest, MessagesGetTheModelsTemplateAndNothingElse) {
  give_the_model(kTurns);
  EXPECT_EQ(example_of(kTwoTurns), "u:q$a:a$u:r$a:b$|______a$______b$");
  ASSERT_OK_AND_ASSIGN(
      const auto data,
      load_preference_dataset(
          write_rows("pairs.jsonl", "{'chosen':[{U:'q'},{A:'xa'}],'rejected':[{U:'q'},{A:'xb'}]}"),
          options_));
  const PreferencePair pair = rows_of(*data)[0].pairs[0];
  EXPECT_THAT((std::vector{show(pair.prompt), show(pair.chosen), show(pair.rejected)}),
              ElementsAre("u:q$a:", "xa$", "xb$"));
}

TEST_F(JinjaTemplateTest, StringsGetItOnlyIfTheJobSaysSo) {
  give_the_model(kTurns);
  const std::string row = "{'src':'q','tgt':'a'}";
  EXPECT_EQ(example_of(row), "^qa$|__a$");
  EXPECT_THAT((*load(row))->report(), has_all("without the model's chat template"));
  options_.chat_template = "model";
  EXPECT_EQ(example_of(row), "u:q$a:a$|______a$");
  options_.chat_template = "none";
  EXPECT_EQ(example_of(kTwoTurns), "^qa$^rb$|__a$__b$");
}

TEST_F(JinjaTemplateTest, ItMayLieInTheTokenizersConfigurationUnderANameForItsUse) {
  options_.chat_template = "model";
  EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("has no chat template"));
  const Json named = {
      {{"name", "default"}, {"template", kTurns}},
      {{"name", "tool_use"}, {"template", absl::StrCat("{{ tools | tojson }}", kTurns)}}};
  folder_.write("model/tokenizer_config.json", Json{{"chat_template", named}}.dump());
  EXPECT_EQ(example_of("{'messages':[{U:'q'},{A:'a'}]}"), "u:q$a:a$|______a$");
  EXPECT_THAT(example_of("{'tools':[{'z':'<','a':1}],'messages':[{U:'q'},{A:'a'}]}"),
              ::testing::StartsWith(R"([{"z": "<", "a": 1}]u:q$)"));
}

TEST_F(JinjaTemplateTest, WhatItMarksIsTheReply) {
  give_the_model(
      "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}{% else %}"
      "({% generation %}{{ m.content }}{% endgeneration %}){% endif %}{% endfor %}");
  EXPECT_EQ(example_of(kTwoTurns), "q(a)r(b)|__a___b_");
  EXPECT_EQ(example_of("{'messages':[{U:'q'},{A:'a','weight':0},{U:'r'},{A:'b'}]}"),
            "q(a)r(b)|______b_");
  EXPECT_THAT((*load(kTwoTurns))->report(), has_all("ends no reply with the tokenizer's EOS"));
}

TEST_F(JinjaTemplateTest, RewrittenTurnsAreLabelledAsTheyStandInTheWholeText) {
  give_the_model(
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content if loop.last else "
      "m.content.split('!')[-1] }}{{ eos_token }}{% endfor %}{{ 'a:' if add_generation_prompt }}");
  EXPECT_EQ(example_of("{'messages':[{U:'q'},{A:'hm!a'},{U:'r'},{A:'so!b'}]}"),
            "u:q$a:a$u:r$a:so!b$|______a$______so!b$");
}

TEST_F(JinjaTemplateTest, ItGetsTheDateAndTheVariablesOfTheJobAndOfTheRow) {
  give_the_model(absl::StrCat("{{ strftime_now('%d %b %Y') }}{{ x }}{{ y }}", kTurns));
  options_.text = {.date = "2025-01-31", .variables = {{"x", 1}, {"y", 2}}};
  const std::string row = "{'chat_template_kwargs':{'y':3},'messages':[{U:'q'},{A:'a'}]}";
  EXPECT_THAT(example_of(row), ::testing::StartsWith("31 Jan 202513u:q"));
  EXPECT_TRUE((*load(row))->text_facts().is_dated);
}

TEST_F(JinjaTemplateTest, NamesWhatItDoesNotRead) {
  give_the_model(kTurns);
  const std::string row = "{'tools':[{}],'messages':[{U:'q'},{A:'a','tool_calls':[{}]}]}";
  EXPECT_THAT((*load(row))->report(), has_all(R"(not read: "messages.tool_calls", "tools")"));
  give_the_model(absl::StrCat("{{ tools }}{{ messages[-1].tool_calls }}", kTurns));
  EXPECT_THAT((*load(row))->report(), Not(has_all("not read")));
}

TEST_F(JinjaTemplateTest, AWordInItsProseDoesNotCountAsAField) {
  give_the_model(absl::StrCat("You are named Bo, a name. ", kTurns));
  options_.text.variables["thinks"] = true;
  EXPECT_THAT((*load("{'messages':[{U:'q','name':'n'},{A:'a'}]}"))->report(),
              has_all(R"(not read: "chat_template_kwargs.thinks", "messages.name")"));
}

TEST_F(JinjaTemplateTest, ReportsTheLinesOfMessagesThatItLeavesOut) {
  give_the_model(
      "{% for m in messages if m.role != 'system' %}{{ m.content | upper }}{% endfor %}");
  EXPECT_THAT((*load("{'messages':[{U:'q'},{A:'a'}]}\n{'messages':[{S:'s'},{U:'q'},{A:'a'}]}\n"
                     "{'messages':[{U:'q'},{A:'a','tool_calls':[{'name':'f'}]}]}"))
                  ->report(),
              has_all("2 rows with a message or tool call that", "leaves out, on lines 2, 3"));
}

TEST_F(JinjaTemplateTest, ArgumentsInAStringStaySoUnlessItFailsOnThem) {
  const std::string row = R"({'messages':[{A:null,'function_call':{'arguments':'{\'k\':1}'}}]})";
  const std::string calls =
      "{% for m in messages %}{% set a = m.tool_calls[0].function.arguments %}";
  give_the_model(calls + "_{{ a | tojson }}{% endfor %}");
  EXPECT_THAT((*load(row))->report(), has_all("which the chat template quotes, on line 1"));
  give_the_model(calls +
                 "{% for k, v in a | items %}{{ m.content + k }}={{ v }}{% endfor %}{% endfor %}");
  EXPECT_EQ(example_of(row), "k=1|k=1");
}

TEST_F(JinjaTemplateTest, ItsOwnErrorIsARefusalWithTheRowsLine) {
  give_the_model(absl::StrCat(
      "{{ raise_exception('No system role') if messages[0].role == 'system' }}", kTurns));
  EXPECT_THAT(refusal_message(load(kTwoTurns + std::string("\n{'messages':[{S:'s'},{A:'a'}]}"))),
              has_all("rows.jsonl:2: ", "chat_template.jinja", "No system role"));
  give_the_model(R"({{ "\ud800" }})");
  EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("rows.jsonl:1: ", "surrogate"));
  give_the_model("one\n{% for %}");
  EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("chat_template.jinja", "line 2"));
}

TEST_F(JinjaTemplateTest, RefusesOneThatReachesForPythonsInternals) {
  for (const char* source :
       {"{{ messages.__class__ }}", "{{ raise_exception.__globals__ }}",
        "{{ '{0.__class__}'.format(messages) }}", "{{ messages | attr('__class__') }}"}) {
    give_the_model(source);
    EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("reaches for Python's __")) << source;
  }
}

TEST_F(JinjaTemplateTest, RefusesOneThatDoesNotEndOrFillsTheMemory) {
  give_the_model("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}");
  EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("rows.jsonl:1: ", "loop without end"));
  give_the_model("{{ messages[0].content * 10 ** 10 }}");
  EXPECT_THAT(refusal_message(load(kTwoTurns)), has_all("GiB of memory"));
}

TEST_F(JinjaTemplateTest, ABuiltInTemplateEqualsTheSourceThatIsSavedForIt) {
  for (const char* marker : {"<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|eot_id|>"}) {
    add_special_token(tokenizer_, marker);
  }
  const auto file = write_rows(
      "pairs.jsonl", "{'prompt':[{S:'s'},{U:' q '},{A:'a'},{U:'r'}],'chosen':'b ','rejected':'c'}");
  for (const char* name : {"chatml", "llama3", "chatglm2", ""}) {
    options_.chat_template = name;
    options_.text.template_source = "";
    const PreferencePair own = rows_of(**load_preference_dataset(file, options_))[0].pairs[0];
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, Tokenizer::load(*options_.find_tokenizer()));
    options_.text.template_source =
        BuiltinTemplate(*parse_chat_template(name), *tokenizer).source();
    ASSERT_OK_AND_ASSIGN(const auto data, load_preference_dataset(file, options_));
    const PreferencePair saved = rows_of(*data)[0].pairs[0];
    EXPECT_EQ(show(saved.prompt), show(own.prompt));
    // ChatGLM2's text has no place for the EOS that ends a reply.
    EXPECT_EQ(show(saved.chosen) + (name == std::string("chatglm2") ? "$" : ""), show(own.chosen));
  }
}

TEST_F(JinjaTemplateTest, ATokenizerThatOurReadersLackGoesToTheLibrary) {
  tokenizer_ = SortedJson::parse(R"({
    "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "?",
              "vocab": {"?": 0, "</s>": 1, "u": 2, "a": 3, ":": 4, "yes": 5}}})");
  folder_.write("model/tokenizer_config.json", R"({"eos_token": "</s>"})");
  give_the_model(kTurns);
  ASSERT_OK_AND_ASSIGN(const auto data, load("{'messages':[{U:'what'},{A:'yes'}]}"));
  const Example example = rows_of(*data)[0].examples[0];
  EXPECT_THAT(example.ids, ElementsAre(2, 4, 0, 1, 3, 4, 5, 1));
  EXPECT_THAT(std::span(example.labels).last(3), ElementsAre(kNoLabel, 5, 1));
}

}  // namespace
}  // namespace lockstep::testing
