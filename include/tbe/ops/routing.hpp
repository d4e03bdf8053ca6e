// The operations that sharding needs. None knows of a transport.
//
// Outputs must not overlap inputs. The CPU returns bad data as an error, and a device that runs behind the host keeps
// it in the workspace's record. Either way nothing outside the arguments is touched.
#pragma once

#include "../routing/bucketize.hpp"
#include "../routing/expand.hpp"
#include "../routing/lengths.hpp"
#include "../routing/permute_features.hpp"
#include "../routing/workspace.hpp"
