#pragma once

#include <cstdlib>
#include <map>
#include <optional>
#include <string>

#include <gtest/gtest.h>

#include "test/support/scratch_folder.h"

namespace lockstep::testing {

// A test with an empty cache of its own, and none of the user's settings for the hub.
class HubEnvironment : public ::testing::Test {
 protected:
  HubEnvironment() {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN",
                             "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE",
                             "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      set(name, std::nullopt);
    }
    set("HF_HOME", home_.path());
    set("HF_HUB_DISABLE_TELEMETRY", "1");
    set("no_proxy", "127.0.0.1");
  }

  // NOLINTBEGIN(concurrency-mt-unsafe): a mock's thread does not read the environment.
  ~HubEnvironment() override {
    for (const auto& [name, value] : saved_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    saved_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }
  // NOLINTEND(concurrency-mt-unsafe)

  ScratchFolder home_;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace lockstep::testing
