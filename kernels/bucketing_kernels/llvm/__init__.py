"""CPU kernels for formulas, written straight in LLVM's language so that they compile in moments."""
