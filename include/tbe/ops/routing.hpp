// The operations that sharding needs.
#pragma once
