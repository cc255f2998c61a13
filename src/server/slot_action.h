#pragma once

#include "server/exchange.h"
#include "server/service.h"

namespace synod {

// POST /slots/ID?action=save|restore|erase, as llama-server has it.
void slot_action(Exchange& exchange, Service& service);

}  // namespace synod
