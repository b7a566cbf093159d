#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>

/// Parses the command line and runs a program. Returns 0 for success, 1 for bad input and 2 for bad usage.
template <class Program>
int run_command(CLI::App& command, int count, char** arguments, Program program) {
  try {
    command.parse(count, arguments);
    program();
    return 0;
  } catch (const CLI::ParseError& error) {
    return command.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", command.get_name().c_str(), error.what());
    return 1;
  }
}
