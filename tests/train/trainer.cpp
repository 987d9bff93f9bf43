// One program for both, since each translation unit with LibTorch is slow to build.
#include <torch/torch.h>
#undef CHECK  // LibTorch's, in the way of doctest's

#include "checkpointer_cases.hpp"
#include "trainer_cases.hpp"
