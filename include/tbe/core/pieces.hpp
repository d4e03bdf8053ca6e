// A path that release 0.1 used. The header itself is detail/update/pieces.hpp.
#pragma once

#include "../detail/update/pieces.hpp"
