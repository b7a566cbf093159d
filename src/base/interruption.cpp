#include "base/interruption.h"

namespace tenslet::detail {
namespace {

void (*interruption_check)() = nullptr;

}  // namespace

void set_interruption_check(void (*check)()) { interruption_check = check; }

void check_interruption() {
  if (interruption_check != nullptr) interruption_check();
}

}  // namespace tenslet::detail
