#pragma once

namespace tenslet::detail {

/// Lets a language binding cancel long work, as on Ctrl-C, by throwing from `check`. Set it before any work starts.
void set_interruption_check(void (*check)());

/// Called between the steps of a model, a plan or a backward pass, where an exception leaves nothing half written.
void check_interruption();

}  // namespace tenslet::detail
