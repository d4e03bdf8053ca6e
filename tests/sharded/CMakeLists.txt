# The sharded example.
