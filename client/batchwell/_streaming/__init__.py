"""Reading a pass: blocks, the cache, the cursor and resume states."""
