#pragma once

#include <string>
#include <vector>

namespace tenslet::cli {

/// Runs the `tenslet` command on the arguments that follow its name. Returns 0 for success, 1 for bad input and 2 for
/// bad usage.
int run_command_line(std::vector<std::string> arguments);

}  // namespace tenslet::cli
