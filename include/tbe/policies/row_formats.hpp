// A path that release 0.1 used. The header itself is detail/rows/formats.hpp.
#pragma once

#include "../detail/rows/formats.hpp"
