#pragma once

// Holds a dying process back until the writer thread has saved what it has. A program that meets a GPU fault usually
// aborts at once, and the tensors just before the fault are the ones that matter.

namespace kernelscope::recording::crash_guard {

/// Takes SIGABRT, and the signals of a fault where the program has no handler: one that has may recover from them.
/// Afterwards each goes on to whatever would have had it.
void arm();

/// The name of the signal that is waiting for the writer, or null.
const char* pending_signal();

/// Lets a waiting signal go on, and gives the signals back. Safe in a forked child.
void disarm();

}  // namespace kernelscope::recording::crash_guard
