package folder

// The files by which tuned versions outlast a stage.
const (
	RecoveryKey Name = "recovery-key.json"
	// Sealed has the sealed copies of pieces, and Copies lists them.
	Sealed Name = "sealed"
	Copies Name = "sealed.json"
)
