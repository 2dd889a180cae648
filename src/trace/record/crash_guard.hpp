#pragma once

// Holds a dying process back until the writer thread has saved what it has. A program that meets a GPU fault usually
// aborts at once, and the tensors just before the fault are the ones that matter.

namespace kernelscope::recording::crash_guard {

/// Takes SIGABRT and the signals of a fault. Afterwards each goes on to whatever would have had it.
void arm();

/// The name of the signal that will end the process, and is waiting for the writer; or null.
const char* pending_signal();

/// The same for a fault that the program has a handler for. That may end the process, as Python's faulthandler does, or
/// recover. So the writer saves what it has, calls `resume` and goes on. This happens once for each signal.
const char* handled_signal();
void resume();

/// Lets a waiting signal go on, and gives the signals back. Safe in a forked child.
void disarm();

}  // namespace kernelscope::recording::crash_guard
