package faults

// A progressFunc hears how far a step has come.
type progressFunc = func(step string, done, total int64)

// orSilent returns a function that is safe to call in place of progress, which may be nil.
func orSilent(progress progressFunc) progressFunc {
	if progress == nil {
		return func(string, int64, int64) {}
	}
	return progress
}
