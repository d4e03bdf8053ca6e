// Copies of column blocks.
#pragma once
