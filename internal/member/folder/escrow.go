package folder

// The files by which tuned versions outlast a stage.
const (
	RecoveryKey Name = "recovery-key.json"
	// Sealed has the sealed copies of pieces, and Copies lists them. Only the list says what each is a copy of, so it has a spare.
	Sealed      Name = "sealed"
	Copies      Name = "sealed.json"
	SpareCopies Name = "sealed.spare.json"
)
