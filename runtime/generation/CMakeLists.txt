lockstep_library(generation
  SOURCES built_in_rewards.cc reply_text.cc rewards.cc rollouts.cc row_commands.cc sampler.cc
          scheduler.cc
  PUBLIC lockstep_sources lockstep_weights
  PRIVATE lockstep_python)
