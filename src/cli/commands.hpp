// The subcommands. Each prints to standard output, and throws if it fails.
#pragma once

#include "request.hpp"

namespace hostjit::cli {

void run_command(const Request& request);
void opt_command(const Request& request);
void bench_command(const Request& request);
void explain_command(const Request& request);
void signature_command(const Request& request);
void verify_command(const Request& request);
void info_command(const Request& request);

// To standard error, and only with `--profile`.
void print_profile(const Executable& executable, const Request& request);

}  // namespace hostjit::cli
