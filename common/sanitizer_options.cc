// Linked into every program of a sanitized build.

// MLIR's inline allocator poisons memory that the uninstrumented library then hands out.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name.
extern "C" const char* __asan_default_options() { return "allow_user_poisoning=0"; }
