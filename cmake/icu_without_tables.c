// Takes the place of libicudata. ICU finds no header in these bytes, and does without tables.
#include <unicode/utypes.h>

__attribute__((visibility("hidden"), aligned(16))) const char U_ICUDATA_ENTRY_POINT[64] = {0};
