# It links no part of the compiler, so that agreement with the compiled engine means something.
lockstep_library(manual
                 SOURCES dpo_loss.cc engine.cc launcher.cc llama_passes.cc memory.cc
                         next_token_loss.cc optimizer.cc program.cc weight_list.cc
                 PUBLIC lockstep_engine
                 PRIVATE lockstep_llama_config)
