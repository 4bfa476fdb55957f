#include "runtime/tools/command_line.h"

#include <iostream>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "absl/strings/str_replace.h"

#include "runtime/job/values.h"

namespace lockstep {
namespace {

void declare_options(const Command& command, CLI::App& app) {
  app.set_help_flag();
  // Job keys are not options: the job's reader knows them, under all their spellings.
  app.allow_extras();
  for (const Option& option : command.options) {
    if (std::string_view(option.value).empty()) {
      app.add_flag(option.name)->description(option.meaning);
    } else {
      app.add_option(option.name)->description(option.meaning)->type_name(option.value);
    }
  }
}

std::string help_of(const Command& command, const std::string& title, const CLI::App& app) {
  CLI::Formatter formatter;
  formatter.column_width(24);
  const bool takes_keys = std::string_view(command.usage).find("--key") != std::string::npos;
  return absl::StrCat(
      "Usage: ", title, *command.usage == '\0' ? "" : " ", command.usage, "\n\n", command.summary,
      "\n", takes_keys ? "A key overrides the job's, and `lockstep keys` lists them.\n" : "",
      formatter.make_groups(&app, CLI::AppFormatMode::Normal), "\nExamples:\n  ",
      absl::StrReplaceAll(command.examples, {{"\n", "\n  "}}), "\n");
}

absl::StatusOr<Invocation> parse(const Command& command, const std::string& title,
                                 const Arguments& arguments, CLI::App& app) {
  try {
    app.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return refusal("command line: ", error.what(), ".\n  See ", title, " --help.");
  }
  Invocation invocation = {.rest = app.remaining()};
  for (const Option& option : command.options) {
    const Arguments& values = app.get_option(option.name)->results();
    if (values.empty()) {
      continue;
    }
    std::string_view value = values.back();
    // CLI11 takes whatever follows an option as its value, and keeps the sign of `-o=FILE`.
    if (value.starts_with("--")) {
      return refusal("command line: ", option.name, " has no value.\n  Follow it with one.");
    }
    value.remove_prefix(value.starts_with('=') ? 1 : 0);
    invocation.options[option.name] = with_home_folder(std::string(value));
  }
  return invocation;
}

}  // namespace

std::string Invocation::value(const std::string& option) const {
  return has(option) ? options.at(option) : "";
}

bool asks_for_help(const Arguments& arguments) {
  return std::ranges::any_of(arguments, [](const std::string& argument) {
    return argument == "--help" || argument == "-h";
  });
}

absl::Status run_command(const Command& command, const std::string& title,
                         const Arguments& arguments) {
  CLI::App app;
  app.option_defaults()->take_last();
  declare_options(command, app);
  if (asks_for_help(arguments)) {
    std::cout << help_of(command, title, app);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Invocation invocation, parse(command, title, arguments, app));
  return command.run(invocation);
}

}  // namespace lockstep
