# Unit tests of lib/Emit.
