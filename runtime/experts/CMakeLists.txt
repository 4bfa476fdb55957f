lockstep_library(experts SOURCES expert_call.cc expert_step.cc routing.cc PUBLIC lockstep_transport)
