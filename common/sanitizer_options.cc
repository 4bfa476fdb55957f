// Linked into every program of a sanitized build.
#include <cstdlib>

// MLIR's inline allocator poisons memory that the uninstrumented library then hands out.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name.
extern "C" const char* __asan_default_options() { return "allow_user_poisoning=0"; }

// Open MPI leaks from plugins that it has unloaded by then, so no suppression could name them.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name.
extern "C" int __lsan_is_turned_off() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the process is ending.
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr ? 1 : 0;
}
