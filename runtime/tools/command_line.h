// A command's description, from which come both the reading of its arguments and its help.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/status.h"

namespace lockstep {

using Arguments = std::vector<std::string>;

struct Option {
  const char* name;   // With its dashes.
  const char* value;  // What the help calls its value. Empty for a flag.
  const char* meaning;
};

// What a command was given.
struct Invocation {
  Arguments rest;  // In their order: the operands, and job keys with their values.
  std::map<std::string, std::string> options;

  bool has(const std::string& option) const { return options.contains(option); }
  // Empty if the option was not given.
  std::string value(const std::string& option) const;
};

struct Command {
  const char* name;
  const char* usage;  // What follows the name.
  const char* summary;
  std::vector<Option> options;
  const char* examples;  // A line each.
  absl::Status (*run)(const Invocation&);
};

bool asks_for_help(const Arguments& arguments);

// Prints the command's help if that is asked for, and else runs it. `title` is how it is called,
// as in "lockstep train".
absl::Status run_command(const Command& command, const std::string& title,
                         const Arguments& arguments);

}  // namespace lockstep
