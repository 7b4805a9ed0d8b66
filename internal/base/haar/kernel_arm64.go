package haar

func fastestKernel() kernel { return assemblyKernel }
