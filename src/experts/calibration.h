#pragma once

#include "experts/link.h"
#include "experts/rates.h"

namespace synod {

// Times a few of a layer's experts on the CPU and over the link, in some tens of milliseconds.
// `place` has room for one of them.
BaseRates calibrate(HostLayer& layer, const ExpertSource& source, int experts_used,
                    Accelerator& device, Link& link, Address place);

}  // namespace synod
