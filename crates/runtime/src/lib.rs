//! Bytecode and the register machine that runs it.
