# Names and numbers only, which lockstep-run needs to check a plan against its model's config.json.
lockstep_library(model_families SOURCES config_names.cc known_models.cc PUBLIC lockstep_io)
