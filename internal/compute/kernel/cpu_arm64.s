#include "textflag.h"

// YIELD does nothing on most cores, while ISB waits for the pipeline to drain.
// func Relax()
TEXT ·Relax(SB), NOSPLIT, $0-0
	ISB $15
	RET
