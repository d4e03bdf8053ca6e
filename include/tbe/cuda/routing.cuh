// The routing kernels.
#pragma once
