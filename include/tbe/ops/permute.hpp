// Reordering and regrouping column blocks.
#pragma once
