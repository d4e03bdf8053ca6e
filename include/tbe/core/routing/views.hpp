// A path that release 0.1 used. The header itself is routing/views.hpp.
#pragma once

#include "../../routing/views.hpp"
