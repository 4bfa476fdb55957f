// Runs a description through the front end, in a tree of modules with PyTorch's names.
#pragma once

#include <memory>

#include "models/imported/description.h"

namespace lockstep::imported {

std::unique_ptr<LanguageModel> make_described_model(Description description);

}  // namespace lockstep::imported
