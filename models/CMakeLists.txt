# The manual trainer shares Llama's config, and so that is a library without the frontend.
lockstep_library(llama_config
                 SOURCES config_reader.cc llama/config.cc llama/families.cc llama/mixture.cc
                         llama/rotary.cc
                 PUBLIC lockstep_job)

lockstep_library(models
                 SOURCES adaptation.cc imported/description.cc imported/importer.cc
                         imported/model.cc
                         chatglm2/config.cc chatglm2/model.cc chatglm2/parallel_plan.cc
                         gpt2/config.cc gpt2/model.cc gpt2/parallel_plan.cc
                         llama/model.cc llama/parallel_plan.cc objective.cc objectives/balance.cc
                         objectives/dpo.cc objectives/forward_pass.cc objectives/grpo.cc
                         objectives/next_token.cc objectives/pair_losses.cc registry.cc
                 PUBLIC lockstep_frontend
                 PRIVATE lockstep_llama_config lockstep_engine lockstep_python lockstep_text)

add_subdirectory(manual)
