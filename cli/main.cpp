#include "command_line.h"

int main(int count, char** arguments) { return tenslet::cli::run_command_line({arguments + 1, arguments + count}); }
