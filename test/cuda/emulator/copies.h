// Asynchronous copies, by a thread (`cp.async`) or by Hopper's copy engine, and the barriers that
// count them. Each happens as late as the manual allows, and until then its destination holds NaNs.
#pragma once

#include "test/cuda/emulator/tensor_maps.h"

namespace lockstep::emulator {

void start_copy(void* destination, int size, const void* source, int bytes);
void commit_copies();
void wait_for_copies(int pending);

void start_barrier(uint64_t* barrier, int arrivals);
void arrive(uint64_t* barrier, int announced_bytes);
void arrive_after_copies(uint64_t* barrier);
void wait_for_phase(uint64_t* barrier, int parity);

void load_box(const CUtensorMap& map, Coordinates first, std::byte* destination, uint64_t* barrier);
void store_box(const CUtensorMap& map, Coordinates first, const std::byte* source, bool adds);
void wait_for_box_reads(int pending);

// The engine and the tensor cores may read only what has arrived, and what a thread wrote only once
// that thread has published it.
void note_written(const void* place);
void publish_to_engines();
void require_readable(uint32_t offset);  // Of 16 bytes in shared memory.

// For the scheduler. When no thread can go on, one load arrives, if any is under way.
void start_copies_of_block(unsigned threads, size_t shared_bytes);
bool land_a_load(bool takes_newest);
void require_copies_done();

}  // namespace lockstep::emulator
